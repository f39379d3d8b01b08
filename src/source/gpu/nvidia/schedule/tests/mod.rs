//! The promises of `docs/drivers.md`, on a simulated clock. The figures here are the documented ones.

mod simulation;

use strum::VariantArray;

use self::simulation::{FAST, Latency, NEVER, Simulation};
use super::*;
use crate::model::gpu::ReadingKind;
use crate::source::gpu::nvidia::read::tasks::task;

const NONE: [usize; 0] = [];

fn slow_kind(slow: ReadingKind, seconds: f64) -> Latency {
    Box::new(move |_, kind| if kind == Some(slow) { seconds } else { FAST })
}

fn slow_gpus(slow: &'static [usize], seconds: f64) -> Latency {
    Box::new(
        move |gpu, _| match gpu.is_some_and(|gpu| slow.contains(&gpu)) {
            true => seconds,
            false => FAST,
        },
    )
}

#[test]
fn a_fast_driver_is_read_at_the_usual_periods_one_call_at_a_time() {
    let mut node = Simulation::running();
    let seen = node.run_for(60.0);
    seen.assert_steady();
    let kinds = [
        ReadingKind::Power,
        ReadingKind::Processes,
        ReadingKind::Bar1,
    ];
    assert_eq!(kinds.map(|kind| seen.reads_of(kind) / 8), [60, 30, 6]);
    assert_eq!(seen.most_calls_to_one_gpu, 1);
}

#[test]
fn any_one_slow_kind_of_reading_leaves_every_gpu_up_with_its_other_readings() {
    for &slow in ReadingKind::VARIANTS {
        let mut node = Simulation::new(2, 1);
        node.run_for(2.5);
        node.latency = slow_kind(slow, 7.0);
        let seen = node.run_for(45.0);
        seen.assert_no_alarm();
        assert!(!seen.was_unknown && seen.overlaps == 0, "{slow:?}");
        assert!(
            seen.expired.iter().all(|&(_, kind)| kind == slow),
            "{slow:?}: {:?}",
            seen.expired
        );
    }
}

#[test]
fn a_slow_reading_comes_less_often_and_the_others_as_often_as_before() {
    for (has_one_lock, seconds) in [(false, 1.4), (true, 1.4), (false, 10.0)] {
        let mut node = Simulation::new(4, 1);
        node.has_one_lock = has_one_lock;
        node.latency = slow_kind(ReadingKind::Bar1, seconds);
        node.run_for(2.0 * seconds + 30.0).assert_no_alarm();
        let window = (50.0 * seconds).max(400.0);
        let seen = node.run_for(window);
        seen.assert_steady();
        seen.assert_within_budget(window);
        assert!(seen.reads_of(ReadingKind::Bar1) >= 4);
        assert!(seen.reads_of(ReadingKind::Temperature) as f64 > 4.0 * 0.9 * window);
    }
}

#[test]
fn a_reading_is_back_to_its_period_on_every_gpu_once_one_finds_it_fast_again() {
    let mut node = Simulation::running();
    node.latency = slow_kind(ReadingKind::Processes, 1.4);
    node.run_for(100.0);
    node.latency = Box::new(|_, _| FAST);
    node.run_for(80.0).assert_steady();
    assert_eq!(node.run_for(10.0).reads_of(ReadingKind::Processes), 8 * 5);
}

#[test]
fn under_one_lock_a_slow_reading_is_met_on_two_gpus_and_presumed_for_the_rest() {
    let mut node = Simulation::running();
    node.has_one_lock = true;
    node.latency = slow_kind(ReadingKind::PerformanceState, 30.0);
    let seen = node.run_for(200.0);
    let slow = seen
        .reads
        .iter()
        .filter(|it| it.1 == ReadingKind::PerformanceState);
    assert_eq!(Vec::from_iter(slow.map(|it| it.0)), [0, 1]);
}

#[test]
fn slow_field_calls_are_learnt_once_for_all_their_readings() {
    for (has_one_lock, slow_gpu) in [(false, None), (true, None), (false, Some(3))] {
        let mut node = Simulation::running();
        node.has_one_lock = has_one_lock;
        node.latency = Box::new(move |gpu, kind| {
            let call = kind.and_then(|kind| task(kind).spec.exclusive);
            let is_slow =
                call == Some(ExclusiveCall::Fields) && slow_gpu.is_none_or(|it| gpu == Some(it));
            if is_slow { 4.1 } else { FAST }
        });
        let seen = node.run_for(30.0);
        seen.assert_no_alarm();
        assert!(
            seen.call_time < Duration::from_secs(21),
            "{:?}",
            seen.call_time
        );
        let seen = node.run_for(850.0);
        seen.assert_steady();
        seen.assert_within_budget(850.0);
    }
}

#[test]
fn a_slow_reading_on_two_gpus_does_not_postpone_that_of_the_others_for_good() {
    let mut node = Simulation::running();
    node.latency = Box::new(|gpu, kind| match (gpu, kind) {
        (Some(2 | 3), Some(ReadingKind::Temperature)) => 4.1,
        _ => FAST,
    });
    node.run_for(100.0);
    let seen = node.run_for(200.0);
    seen.assert_within_budget(200.0);
    assert!(seen.reads_of(ReadingKind::Temperature) >= 6 * 200);
}

#[test]
fn memory_that_cannot_be_read_for_a_minute_is_not_exported() {
    let mut node = Simulation::running();
    node.latency = slow_kind(ReadingKind::Memory, 30.0);
    node.run_for(40.0);
    let expired = &node.run_for(60.0).expired;
    assert!((0..8).all(|gpu| expired.contains(&(gpu, ReadingKind::Memory))));
}

#[test]
fn gpus_that_come_back_from_a_stall_4_s_apart_raise_no_alarm() {
    let mut node = Simulation::running();
    node.latency = Box::new(|_, _| NEVER);
    node.run_for(30.0);
    for last in 0..8 {
        node.unblock_up_to(last);
        assert_eq!(node.run_for(4.3).down, NONE);
    }
    assert!(node.all_up());
}

#[test]
fn ten_milliseconds_a_call_under_one_lock_keep_to_the_budget_with_56_instances() {
    for is_slow_from_the_start in [true, false] {
        let mut node = Simulation::new(8, 1);
        (node.has_one_lock, node.has_mig) = (true, true);
        if !is_slow_from_the_start {
            node.run_for(9.5);
        }
        node.latency = Box::new(|_, _| 0.0101);
        node.run_for(30.0).assert_steady();
        for _ in 0..10 {
            let seen = node.run_for(60.0);
            seen.assert_steady();
            seen.assert_within_budget(60.0);
            assert!(seen.oldest_essential < Duration::from_secs(14));
            assert_eq!(seen.most_calls_to_one_gpu, 1);
        }
    }
}

#[test]
fn no_random_latency_makes_a_gpu_look_down() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut node = Simulation::new(random.usize(1..5), 1);
        (node.has_one_lock, node.has_mig) = (true, random.bool());
        let usual = [0.001, 0.05, 0.3, 2.0][seed as usize % 4];
        node.latency = Box::new(move |_, _| match random.u8(..100) {
            0 => 8.0 * random.f64(),
            _ => usual * (0.5 + random.f64()),
        });
        let seen = node.run_for(300.0);
        assert_eq!(seen.down, NONE, "seed {seed}");
        assert!(seen.reads_of(ReadingKind::MemoryHealth) > 0, "seed {seed}");
    }
}

#[test]
fn hung_gpus_are_down_within_5_s_and_the_others_stay_fresh() {
    for hung in [&[1][..], &[0, 5]] {
        let mut node = Simulation::running();
        node.latency = slow_gpus(hung, NEVER);
        assert_eq!(node.run_for(3.0).down, NONE);
        assert_eq!(node.run_for(1.5).down, hung);
        let seen = node.run_for(60.0);
        assert_eq!(seen.reads_of(ReadingKind::Power), (8 - hung.len()) * 60);
        assert!(seen.expired.iter().all(|(gpu, _)| hung.contains(gpu)));
        assert_eq!((seen.most_calls_to_one_gpu, &seen.silence), (1, &None));
        node.unblock_up_to(7);
        node.run_for(0.5);
        assert!(node.all_up());
    }
}

#[test]
fn a_gpu_that_hangs_in_a_field_call_holds_up_no_other_gpus_fields() {
    let mut node = Simulation::running();
    let mut has_hung = false;
    node.latency = Box::new(move |gpu, kind| {
        has_hung |= gpu == Some(0) && kind.is_some_and(|kind| task(kind).spec.exclusive.is_some());
        if has_hung && gpu == Some(0) {
            NEVER
        } else {
            FAST
        }
    });
    let seen = node.run_for(30.0);
    assert_eq!(seen.down, [0]);
    assert!(seen.expired.iter().all(|&(gpu, _)| gpu == 0));
    assert_eq!(seen.reads_of(ReadingKind::MemoryHealth), 7 * 3);
}

#[test]
fn with_a_long_interval_a_hang_shows_3_s_after_the_next_sample_was_due() {
    let mut node = Simulation::new(2, 60);
    node.run_for(1.0);
    node.latency = slow_gpus(&[0], NEVER);
    node.run_for(61.5).assert_steady();
    assert_eq!(node.run_for(0.7).down, [0]);
}

#[test]
fn a_gpu_whose_every_call_is_slow_goes_down_once_at_most() {
    let mut node = Simulation::running();
    node.latency = slow_gpus(&[3], 6.0);
    node.run_for(8.0);
    node.run_for(300.0).assert_no_alarm();
}

#[test]
fn a_silent_driver_is_reported_after_10_s_and_no_gpu_is_down_before_or_after() {
    // The first call to block is a reading or a count of the GPUs.
    for (has_one_lock, delay) in [(false, 0.0), (true, 0.0), (false, 1.0), (false, 2.0)] {
        let mut node = Simulation::running();
        node.has_one_lock = has_one_lock;
        node.run_for(delay);
        node.latency = Box::new(|_, _| NEVER);
        node.run_for(10.0).assert_no_alarm();
        assert!((0..8).all(|gpu| !node.is_up(gpu)));
        assert_eq!(node.run_for(2.0).silence, Some(Silence::Blocked));
        assert_eq!(node.run_for(100.0).down, NONE);
        node.unblock_up_to(7);
        assert_eq!(node.run_for(1.0).down, NONE);
        // One stall does not count as the cost of the reading that met it.
        let seen = node.run_for(10.0);
        seen.assert_steady();
        assert_eq!(seen.reads_of(ReadingKind::Memory), 80);
    }
}

#[test]
fn errors_on_every_gpu_are_the_drivers_and_errors_on_one_are_its_own() {
    let mut node = Simulation::running();
    node.errors.fill(Some(DriverError::Unknown));
    let seen = node.run_for(30.0);
    assert_eq!(seen.down, NONE);
    assert_eq!(seen.silence, Some(Silence::Refused(DriverError::Unknown)));

    node.errors.fill(None);
    node.errors[2] = Some(DriverError::Unknown);
    node.errors[3] = Some(DriverError::NoPermission);
    assert_eq!(node.run_for(35.0).down, [2]);
    assert_eq!(
        node.scheduler.standing(3),
        Standing::Refused(DriverError::NoPermission)
    );

    node.errors.fill(Some(DriverError::Lost));
    assert_eq!(node.run_for(2.5).down.len(), 8);
}

#[test]
fn gpus_that_take_4_s_each_to_open_raise_no_alarm() {
    let in_turn: fn(usize) -> f64 = |gpu| 4.3 * (gpu + 1) as f64;
    for (has_one_lock, latency) in [(false, in_turn), (false, |_| 25.0), (true, |_| 4.3)] {
        let mut node = Simulation::new(8, 1);
        (node.has_one_lock, node.open_latency) = (has_one_lock, Some(latency));
        node.run_for(40.0).assert_no_alarm();
        assert!(node.all_up() && node.scheduler.is_complete());
    }
}

#[test]
fn a_gpu_that_never_opens_is_down_30_s_after_the_last_that_did() {
    let mut node = Simulation::new(3, 1);
    node.open_latency = Some(|gpu| [NEVER, 0.1, 4.0][gpu]);
    node.run_for(34.0).assert_no_alarm();
    assert_eq!(node.run_for(1.0).down, [0]);
}

#[test]
fn a_pause_of_the_process_at_any_moment_raises_no_alarm() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut node = Simulation::new(3, 1);
    node.latency = Box::new(|_, _| 0.002);
    for _ in 0..200 {
        node.run_for(0.05 * random.f64()).assert_no_alarm();
        node.pause(30.0 * random.f64());
    }
    node.run_for(30.0).assert_no_alarm();
    assert!(node.all_up());
}
