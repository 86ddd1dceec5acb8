name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    container:
      image: rust:1.100-bookworm
      # The fault tests make network namespaces and mount small disks.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - name: Complete the toolchain
        run: |
          rustup component add clippy rustfmt
          apt-get update -qq
          apt-get install -y -qq python3-venv
      # The real faces may not be redistributed, so the tests that need them are left out.
      - name: Lint and test
        run: |
          .ci/run --skip faces:: --skip python::whole_photos --skip predict::
