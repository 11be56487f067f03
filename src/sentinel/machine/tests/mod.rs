mod world;

use super::{CrashPoints, Output, Sentinel, Words};
use crate::util::words;
use world::{GROUP, World};

/// Returns the one master, which every Sentinel names and every other server follows.
#[track_caller]
fn assert_settled(world: &World) -> usize {
    let live = || (0..world.servers).filter(|&host| !world.hosts[host].is_dead);
    let masters: Vec<_> = live().filter(|&host| world.hosts[host].upstream.is_none()).collect();
    let [master] = masters[..] else { panic!("masters: {masters:?}") };
    assert!(world.views().iter().all(|&view| view == master), "{master} {:?}", world.views());
    assert!(live().all(|host| host == master || world.hosts[host].upstream == Some(master)));
    master
}

fn inject_fault(world: &mut World) {
    let any = world.rng.usize(..world.hosts.len());
    let believed_master = world.views().first().copied().unwrap_or(0);
    match world.rng.u8(..10) {
        0..=2 => world.hosts[believed_master].is_dead = true,
        3 => world.boot(any),
        4 => world.hosts.iter_mut().for_each(|host| host.side = u8::from(world.rng.u8(..3) == 0)),
        5 => world.hosts[any].is_disk_full = true,
        6 => world.hosts[any].frozen_until = world.now + world.rng.i64(0..5000),
        7 => (world.max_delay_ms, world.loss_rate) = (world.rng.i64(1..600), 0.003),
        _ => heal(world),
    }
}

fn heal(world: &mut World) {
    (world.max_delay_ms, world.loss_rate) = (20, 0.0);
    for host in 0..world.hosts.len() {
        (world.hosts[host].side, world.hosts[host].is_disk_full) = (0, false);
        if world.hosts[host].is_dead {
            world.boot(host);
        }
    }
}

/// `SENTINEL_SEEDS=1000` searches further.
#[test]
fn random_faults_leave_one_leader_an_epoch_and_one_master() {
    let seeds = std::env::var("SENTINEL_SEEDS").map_or(16, |count| count.parse().unwrap());
    let mut promotions = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world = World::new(seed, 3, 3 + seed as usize % 3, &[]);
        for _ in 0..30 {
            inject_fault(&mut world);
            let calm_ms = world.rng.i64(100..8000);
            world.run(calm_ms);
        }
        heal(&mut world);
        world.run(90_000);
        assert_settled(&world);
        promotions += world.count("+promoted-slave") as u64;
    }
    assert!(promotions >= seeds, "the faults were too mild to test anything");
}

#[test]
fn a_vote_survives_a_restart_in_the_middle_of_an_election() {
    for seed in 0..8 {
        let mut world = World::new(seed, 2, 3, &[]);
        world.max_delay_ms = 300;
        world.hosts[0].is_dead = true;
        world.hosts[2 + seed as usize % 3].is_disk_full = seed % 2 == 0;
        for _ in 0..2000 {
            let seen = world.events.len();
            world.run(10);
            let voter = world.events[seen..].iter().find(|event| event.1 == "+vote-for-leader");
            if let Some(&(host, ..)) = voter.filter(|_| world.rng.bool()) {
                world.boot(host);
            }
        }
        heal(&mut world);
        world.run(40_000);
        assert!(world.count("+vote-for-leader") > 0);
        assert_settled(&world);
    }
}

#[test]
fn the_replica_is_chosen_by_priority_then_offset_then_run_id() {
    let cases = [
        ([(100, 9), (50, 1), (0, 99)], Some(2)),
        ([(100, 1), (100, 2), (100, 3)], Some(3)),
        ([(100, 1), (100, 5), (100, 5)], Some(2)),
        ([(0, 1), (0, 2), (0, 3)], None),
    ];
    for (replicas, expected) in cases {
        let mut world = World::new(1, 4, 3, &[]);
        for (host, (priority, offset)) in world.hosts[1..].iter_mut().zip(replicas) {
            (host.priority, host.offset) = (priority, offset);
        }
        world.hosts[0].is_dead = true;
        world.run(15_000);
        match expected {
            Some(master) => assert_eq!(assert_settled(&world), master),
            None => assert!(world.count("-failover-abort-no-good-slave") > 0),
        }
    }
}

#[test]
fn no_more_replicas_resynchronise_at_once_than_parallel_syncs() {
    let mut world = World::new(2, 6, 3, &["parallel-syncs main 2"]);
    world.hosts[0].is_dead = true;
    let mut most = 0;
    for _ in 0..150 {
        world.run(100);
        let is_syncing = |&host: &usize| {
            world.hosts[host].upstream.is_some_and(|master| master != 0) && !world.is_in_sync(host)
        };
        most = most.max((1..6).filter(is_syncing).count());
    }
    assert_eq!(most, 2);
    assert_settled(&world);
}

#[test]
fn a_minority_that_meets_the_quorum_promotes_nobody() {
    let mut world = World::new(3, 2, 5, &["quorum main 2"]);
    for host in [1, 2, 3] {
        world.hosts[host].side = 1;
    }
    world.run(40_000);
    assert!(world.count("+try-failover") > 0);
    assert!(world.leaders.is_empty());
    assert_eq!(assert_settled(&world), 0);
}

#[test]
fn a_split_vote_is_repeated_without_waiting_out_the_failover_timeout() {
    let mut splits = 0;
    for seed in 0..10 {
        let mut world = World::new(seed, 2, 3, &["failover-timeout main 180000", "quorum main 1"]);
        world.max_delay_ms = 400;
        world.hosts[0].is_dead = true;
        world.run(20_000);
        assert_eq!(assert_settled(&world), 1, "seed {seed}");
        splits += usize::from(!world.leaders.contains_key(&1));
    }
    assert!(splits > 0);
}

#[test]
fn another_sentinel_finishes_after_the_leader_crashes() {
    for after_election in [true, false] {
        let mut world = World::new(4, 3, 3, &[]);
        let arm = |world: &mut World, points| {
            (3..6).for_each(|host| world.sentinel(host).env.crash_points = points);
        };
        arm(&mut world, CrashPoints { after_election, after_promotion: true });
        world.hosts[0].is_dead = true;
        world.run(10_000);
        assert_eq!(world.views().len(), 2, "the leader has crashed");
        arm(&mut world, CrashPoints::default());
        world.run(60_000);
        assert_ne!(assert_settled(&world), 0);
    }
}

#[test]
fn a_forced_failover_needs_no_quorum_and_demotes_the_live_master() {
    let mut world = World::new(6, 3, 3, &["quorum main 4"]);
    let Sentinel { env, groups, .. } = world.sentinel(3);
    groups.get_mut(GROUP).unwrap().force_failover(env).unwrap();
    world.run(30_000);
    assert_eq!(assert_settled(&world), 1);
}

#[test]
fn a_sentinel_that_was_frozen_judges_nothing_until_tilt_ends() {
    let mut world = World::new(5, 2, 1, &[]);
    world.hosts[2].frozen_until = world.now + 3000;
    world.hosts[0].is_dead = true;
    world.run(30_000);
    assert_eq!((world.count("+tilt"), world.count("+sdown")), (1, 0));
    world.run(10_000);
    assert_eq!((world.count("-tilt"), assert_settled(&world)), (1, 1));
}

fn parse(lines: &[&str]) -> Vec<Words> {
    lines.iter().map(|line| words::split(line.as_bytes()).unwrap()).collect()
}

fn loaded(lines: &[&str]) -> Sentinel {
    let mut sentinel = Sentinel::new(0, 0, 26379, |_| true);
    sentinel.load(&parse(lines)).unwrap();
    sentinel
}

#[test]
fn directives_are_read_in_any_order_and_written_back() {
    let lines = [
        "myid 0123456789012345678901234567890123456789",
        "resolve-hostnames yes",
        "monitor m db.example 6379 2",
        "parallel-syncs m 3",
        "auth-pass m 'a b'",
        "config-epoch m 4",
        "leader-epoch m 5",
        "known-replica m ::1 6380",
        "known-sentinel m 192.0.2.1 26379 abc",
        "rename-command m CONFIG hidden",
        "current-epoch 6",
    ];
    let reversed: Vec<_> = lines.into_iter().rev().collect();
    let written = loaded(&reversed).directives().into_iter().filter(|line| !line.is_default);
    assert_eq!(written.map(|line| line.words).collect::<Vec<_>>(), parse(&lines));
}

#[test]
fn a_master_known_by_name_is_dialled_wherever_the_name_points() {
    let mut sentinel = loaded(&["resolve-hostnames yes", "monitor m db.example 6379 1"]);
    for host in [1, 2] {
        sentinel.env.now += 1500;
        sentinel.tick();
        let outputs = sentinel.take_outputs();
        assert!(outputs.contains(&Output::Resolve("db.example".into())));
        sentinel.resolved("db.example", Some(world::ip(host)));
        sentinel.env.redial(sentinel.groups["m"].master.node.probe);
        sentinel.tick();
        let is_dial = |output: &Output| matches!(output, Output::Connect(_, to, _) if to.ip() == world::ip(host));
        assert!(sentinel.take_outputs().iter().any(is_dial));
        sentinel.env.redial(sentinel.groups["m"].master.node.probe);
    }
}

#[test]
fn a_failing_script_is_tried_ten_times_and_a_slow_one_is_killed() {
    let mut sentinel = loaded(&[]);
    sentinel.env.timing.tilt_trigger = i64::MAX;
    sentinel.env.queue_script("/notify", []);
    let (mut runs, mut kills, mut events) = (0, 0, Vec::new());
    for _ in 0..1000 {
        sentinel.env.now += 20_000;
        sentinel.tick();
        for output in sentinel.take_outputs() {
            match output {
                Output::RunScript(..) if runs == 0 => runs += 1,
                Output::RunScript(job, _) => {
                    runs += 1;
                    sentinel.env.script_ended(job, 0, 1);
                }
                Output::KillScript(job) => {
                    kills += 1;
                    sentinel.env.script_ended(job, 9, 0);
                }
                Output::Event { kind, .. } => events.push(kind),
                other => panic!("unexpected {other:?}"),
            }
        }
    }
    assert_eq!((runs, kills), (10, 1));
    assert_eq!(events, ["-script-timeout", "-script-error"]);
}
