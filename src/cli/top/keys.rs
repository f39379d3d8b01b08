//! The bytes that a terminal sends, as what the user asks for.
//!
//! crossterm's reader is not used: it blocks after a sequence that it does not know, and spins once
//! the terminal has hung up. Either would keep `top` from ending on a signal.

use crate::view::top::navigation::{Move, Page};

const ESCAPE: u8 = 0x1b;
const CONTROL_L: u8 = 0x0c;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    Go(Move),
    Redraw,
    Quit,
}

/// What is not known is skipped.
pub(super) fn parse(mut bytes: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    while !bytes.is_empty() {
        let length = match bytes {
            [ESCAPE, b'[' | b'O', rest @ ..] => {
                let last = rest.iter().position(|byte| (b'@'..=b'~').contains(byte));
                last.map_or(bytes.len(), |position| position + 3)
            }
            _ => 1,
        };
        let (sequence, rest) = bytes.split_at(length);
        keys.extend(key(sequence));
        bytes = rest;
    }
    keys
}

fn key(sequence: &[u8]) -> Option<Key> {
    Some(Key::Go(match sequence {
        b"q" | b"Q" => return Some(Key::Quit),
        [CONTROL_L] => return Some(Key::Redraw),
        [ESCAPE] => Move::Open(Page::Overview),
        b"k" | [ESCAPE, _, b'A'] => Move::Rows(-1),
        b"j" | [ESCAPE, _, b'B'] => Move::Rows(1),
        b"\t" | [ESCAPE, _, b'C'] => Move::Pages(1),
        [ESCAPE, _, b'D' | b'Z'] => Move::Pages(-1),
        b"\x1b[5~" => Move::Screens(-1),
        b" " | b"\x1b[6~" => Move::Screens(1),
        [ESCAPE, _, b'H'] | [ESCAPE, _, b'1' | b'7', b'~'] => Move::Rows(isize::MIN),
        [ESCAPE, _, b'F'] | [ESCAPE, _, b'4' | b'8', b'~'] => Move::Rows(isize::MAX),
        [letter] => Move::Open(Page::with_key(letter.to_ascii_lowercase().into())?),
        _ => return None,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_letters_of_an_unknown_sequence_are_not_keys() {
        let down = Key::Go(Move::Rows(1));
        let keys = parse(b"\x1b[1;5q\x1b[B\x1bOB\x1bOQ\xc3\xa9q\x1b[");
        assert_eq!(keys, [down, down, Key::Quit]);
    }
}
