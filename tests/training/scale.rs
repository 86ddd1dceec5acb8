//! 256 simulated trainers against the real coordinator. `--nocapture` shows what that costs it.

use std::time::{Duration, Instant};

use common::monitor;
use proto::coordinator_client::CoordinatorClient;
use proto::{Hello, Key, Phase, RankAssignment, ReplicaState, Report};
use shards::synthetic::Sizes;
use tokio::sync::{mpsc, watch};

use crate::site::{Site, free_address};

const TRAINERS: usize = 256;

/// Sends heartbeats, and meets its peers in each generation as NCCL does: through one key of the first rank.
async fn simulate(
    address: String,
    number: usize,
    assigned: mpsc::UnboundedSender<(u64, RankAssignment)>,
) -> anyhow::Result<()> {
    let mut client = CoordinatorClient::connect(format!("http://{address}")).await?;
    let ticket = client.describe(Hello { version: proto::VERSION.into() }).await?.into_inner().ticket;
    let id = number.to_string();
    let version = proto::VERSION.into();
    let (report, reports) =
        watch::channel(Report { id, version, ticket, phase: Phase::Idle.into(), ..Report::default() });
    let heartbeats = futures::stream::unfold((reports, Duration::ZERO), async |(mut reports, pause)| {
        if let Ok(Err(_)) = tokio::time::timeout(pause, reports.changed()).await {
            return None;
        }
        let report = reports.borrow_and_update().clone();
        Some((report, (reports, proto::heartbeat_interval(10.0))))
    });
    let mut directives = client.attend(heartbeats).await?.into_inner();
    let mut joined = 0;
    while let Some(directive) = directives.message().await? {
        let Some(assignment) = directive.assignment.filter(|_| directive.generation > joined) else { continue };
        let generation = directive.generation;
        let key =
            Key { generation, name: "id".into(), value: (assignment.rank == 0).then(|| vec![7; 128]), wait: true };
        if assignment.rank == 0 {
            client.set_key(key.clone()).await?;
        }
        assert_eq!(client.get_key(key).await?.into_inner().value, Some(vec![7; 128]));
        report.send_modify(|report| {
            report.left = joined;
            report.replica_state = Some(ReplicaState { generation, ..ReplicaState::default() });
        });
        joined = generation;
        assigned.send((generation, assignment))?;
    }
    Ok(())
}

/// Waits until a generation of `size` has met, and checks that each lane has one owner.
fn await_generation(assignments: &mut mpsc::UnboundedReceiver<(u64, RankAssignment)>, generation: u64, size: usize) {
    let mut lanes = Vec::new();
    for _ in 0..size {
        let (number, assignment) = testkit::process::eventually("a rank assignment", || assignments.try_recv().ok());
        assert_eq!((number, assignment.size as usize), (generation, size));
        lanes.extend(assignment.lane_numbers());
    }
    lanes.sort();
    assert_eq!(lanes, Vec::from_iter(0..TRAINERS));
}

#[test]
fn many_trainers_join_send_heartbeats_and_regroup() {
    let site = Site::with(Sizes { train: TRAINERS, dev: 2, test: 2 });
    let address = free_address();
    let job = format!("--trainers {TRAINERS} --set batch.global={TRAINERS} --set batch.micro=1");
    let coordinator = site.start_coordinator(&address, &job);
    coordinator.wait_for_line("listening");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (assigned, mut assignments) = mpsc::unbounded_channel();

    let start = Instant::now();
    let trainers: Vec<_> =
        (0..TRAINERS).map(|number| runtime.spawn(simulate(address.clone(), number, assigned.clone()))).collect();
    await_generation(&mut assignments, 1, TRAINERS);
    println!("joined in {:?}", start.elapsed());

    let cpu_seconds = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", coordinator.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum::<f64>()
    };
    let before = cpu_seconds();
    std::thread::sleep(Duration::from_secs(4));
    println!("heartbeats take {:.1}% of a core", (cpu_seconds() - before) / 4.0 * 100.0);

    for (lost, trainer) in (1..=5).zip(&trainers) {
        let start = Instant::now();
        trainer.abort();
        await_generation(&mut assignments, 1 + lost as u64, TRAINERS - lost);
        println!("regrouped in {:?}", start.elapsed());
    }
    let kib = |field| monitor::kernel_count(&format!("/proc/{}/status", coordinator.pid()), field).unwrap();
    let peak_mib = kib("VmHWM:") >> 10;
    println!("memory: {peak_mib} MiB");
    assert!(peak_mib < 100);
    assert_eq!(site.open("run").record.departures.len(), 5);
}
