//! Who may join a run.

use std::process::Command;

use proto::coordinator_client::CoordinatorClient;
use testkit::process::{Process, Signal};

use crate::site::{ENDLESS, Site, assert_fails, free_address};

#[test]
fn off_loopback_the_coordinator_needs_a_long_token() {
    let site = Site::new();
    assert_fails(&mut site.start_coordinator("0.0.0.0:0", ""), 2, &["token", "CLUEMAP_TOKEN"]);
    let mut command = site.command("coordinator --preset tiny --data data --out run --listen 0.0.0.0:0");
    assert_fails(&mut Process::start(command.env("CLUEMAP_TOKEN", "sesame")), 2, &["too short", "16 characters"]);
    assert!(!site.path("run").exists());
}

#[test]
fn train_admits_only_its_own_trainers() {
    let Some(ss) = testkit::program("ss") else { return };
    let site = Site::new();
    let training = site.start_training("run", ENDLESS);
    site.await_stepping(1, 0);
    let listeners = String::from_utf8(Command::new(ss).arg("-Hltnp").output().unwrap().stdout).unwrap();
    let own = listeners.lines().find(|line| line.contains(&format!("pid={},", training.pid()))).unwrap();
    let address = own.split_whitespace().nth(3).unwrap();
    assert_fails(&mut site.start_trainer(address), 2, &["token is missing or wrong"]);
}

#[test]
fn only_a_trainer_with_the_token_and_the_authority_joins_over_tls() {
    let Some(openssl) = testkit::program("openssl") else { return };
    let site = Site::new();
    let address = free_address();
    for name in ["ours", "other"] {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name} -keyout {name}.key \
             -out {name}.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        );
        assert!(site.prepared(Command::new(&openssl), &request).output().unwrap().status.success());
    }
    let start = |token: &str, arguments: &str| Process::start(site.command(arguments).env("CLUEMAP_TOKEN", token));
    let job = "--preset tiny --data data --out run --set max_steps=2 --tls-cert ours.pem --tls-key ours.key";
    let mut coordinator = start("sesame", &format!("coordinator --listen {address} {job}"));
    coordinator.wait_for_line("listening");
    let trainer = |token: &str, more: &str| start(token, &format!("trainer --coordinator {address} {more}"));

    assert_fails(&mut trainer("barley", "--tls-ca ours.pem"), 2, &["token is missing or wrong"]);
    assert_fails(&mut trainer("", "--tls-ca ours.pem"), 2, &["token is missing or wrong"]);
    assert_fails(&mut trainer("sesame", "--tls-ca other.pem"), 2, &["not trusted", "--tls-ca"]);
    assert_fails(&mut trainer("sesame", "--wait 1"), 1, &["whether it uses TLS"]);
    // A frozen coordinator accepts a connection, and never answers the handshake.
    coordinator.signal(Signal::STOP);
    assert_fails(&mut trainer("sesame", "--tls-ca ours.pem --wait 1"), 1, &["no answer from the coordinator"]);
    coordinator.signal(Signal::CONT);
    assert_eq!((trainer("sesame", "--tls-ca ours.pem").wait(), coordinator.wait()), (0, 0));
    let run = site.open("run");
    for file in run.store.list("").unwrap() {
        assert!(!String::from_utf8_lossy(&run.store.get(&file.name).unwrap().unwrap()).contains("sesame"));
    }
}

#[test]
fn a_trainer_of_another_job_is_refused() {
    let site = Site::new();
    let address = free_address();
    site.train("other", "--set max_steps=1");
    let mut coordinator = site.start_coordinator(&address, ENDLESS);
    coordinator.wait_for_line("listening");
    assert_fails(&mut site.start(&format!("trainer --coordinator {address} --out other")), 2, &["another job"]);

    let mut trainer = site.start_trainer(&address);
    site.await_stepping(1, 0);
    coordinator.signal(Signal::KILL);
    coordinator.wait();
    let _changed = site.start_coordinator(&address, &format!("{ENDLESS} --set epochs=99999"));
    assert_fails(&mut trainer, 2, &["another job", "start the trainer again"]);
}

#[test]
fn another_version_and_an_oversized_message_are_refused() {
    let site = Site::new();
    let address = free_address();
    let coordinator = site.start_coordinator(&address, "");
    coordinator.wait_for_line("listening");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut client = CoordinatorClient::connect(format!("http://{address}")).await.unwrap();
        let refusal = client.describe(proto::Hello { version: "0.0.1".into() }).await.unwrap_err();
        assert!(refusal.message().contains(proto::VERSION) && refusal.message().contains("0.0.1"), "{refusal}");
        let refusal =
            client.describe(proto::Hello { version: "0".repeat(proto::MAX_MESSAGE_BYTES) }).await.unwrap_err();
        assert!(refusal.message().contains("too large"), "{}", refusal.message().len());
        assert!(client.describe(proto::Hello { version: proto::VERSION.into() }).await.is_ok());
    });
}
