use super::*;
use crate::parse::oom::tests::CURRENT;

const SNAPSHOT: &[u8] =
    b"\x80\x04}\x94\x8c\x08segments]\x94}(\x8c\x0atotal_sizeM\x00\x04\x8c\x06blocks](\
    }\x94(\x8c\x04sizeM\x00\x02\x8c\x05state\x8c\x08inactiveuh\x02euas.";

#[test]
fn a_pickle_truncated_anywhere_is_refused() {
    assert_eq!(read(SNAPSHOT).unwrap().maps[0].free(), 1024);
    for length in 2..SNAPSHOT.len() {
        let error = read(&SNAPSHOT[..length]).unwrap_err();
        assert!(error.to_string().contains("cut short"), "{length}: {error}");
    }
}

#[test]
fn damaged_inputs_are_read_or_refused_without_a_panic() {
    let json = br#"{"segments":[{"total_size":9,"blocks":[{"size":9,"state":"active_allocated","frames":[{}]}]}],
        "device_traces":[[{"action":"oom","size":7,"device_free":1},{"action":"alloc","size":9}]]}"#;
    let mut random = fastrand::Rng::with_seed(5);
    let mut refused = 0;
    for original in [SNAPSHOT, json, CURRENT.as_bytes()].repeat(1500) {
        let mut input = original.to_vec();
        for _ in 0..random.usize(1..4) {
            let (at, from) = (random.usize(2..input.len()), random.usize(..input.len()));
            match random.u8(..3) {
                0 => input[at] = random.u8(..),
                1 => input.insert(at, input[from]),
                _ => drop(input.splice(at..at, *b"999999999999999999")),
            }
        }
        match read(&input[..]) {
            Ok(evidence) => assert!(evidence.maps.iter().all(|map| map.free() <= map.reserved())),
            Err(_) => refused += 1,
        }
    }
    assert!((1500..3500).contains(&refused), "{refused}");
}
