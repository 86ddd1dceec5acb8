"""An HTTP service that says whether a face is live.

    python examples/serve.py MODEL
    curl --data-binary @photo.jpg http://127.0.0.1:8000/predict

It needs cluemap or cluemap-lite, and `pip install fastapi uvicorn`. It checks no credentials, so put it behind a proxy
that does before you give it another address.
"""

import argparse

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

import cluemap

MAX_BYTES = 32 * 2**20


def service(model: cluemap.Model) -> FastAPI:
    app = FastAPI()

    @app.post("/predict")
    async def predict(request: Request) -> dict[str, str | None]:
        content = bytearray()
        async for part in request.stream():
            content += part
            if len(content) > MAX_BYTES:
                raise HTTPException(413, f"the limit is {MAX_BYTES} bytes")
        result = (await run_in_threadpool(model.predict, content))["files"][0]
        # The score stays here. With it, an attacker could improve a fake step by step.
        return {"decision": result["decision"], "reason": result.get("reason")}

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an export or a run: a path or a storage URL")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    uvicorn.run(service(cluemap.load(args.model)), host=args.host, port=args.port)
