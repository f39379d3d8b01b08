//! Counts a body's JSON values before it is parsed, because `{},` can take 80 times its size in memory.

use super::body::decode;
use super::refusal::Refusal;

/// The most JSON values that a body may hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MaxValues {
    pub in_all: usize,
    /// Objects and arrays.
    pub containers: usize,
}

impl MaxValues {
    pub fn check(self, body: &[u8]) -> Result<(), Refusal> {
        // `records` refuses a body that cannot be decoded.
        let json = decode(body).unwrap_or_default();
        let (mut containers, mut commas, mut is_in_string) = (0, 0, false);
        let mut bytes = json.as_bytes().iter();
        while let Some(byte) = bytes.next() {
            match (is_in_string, byte) {
                (_, b'"') => is_in_string = !is_in_string,
                (true, b'\\') => _ = bytes.next(),
                (false, b'{' | b'[') => containers += 1,
                (false, b',') => commas += 1,
                _ => {}
            }
        }
        if containers > self.containers || containers + commas > self.in_all {
            return Err(Refusal::TooLarge(format!(
                "the limit is {} JSON values, {} of them objects or arrays",
                self.in_all, self.containers
            )));
        }
        Ok(())
    }
}
