//! Reads a JSON snapshot into the same tree as a pickle.

use std::fmt;
use std::io::{BufReader, Read};

use foldhash::HashMap;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::tree::{Tree, ValueId};

/// JSON repeats every key and file name in full, so short strings are interned.
const MAX_INTERNED_TEXTS: usize = 1 << 16;
const MAX_INTERNED_TEXT_BYTES: usize = 512;

/// Whether `head` is the start of a snapshot, rather than of a log in JSON Lines or a log that
/// starts with a bracket.
pub(super) fn is_snapshot(head: &[u8]) -> bool {
    let mut values = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
    let is_json_lines = matches!((values.next(), values.next()), (Some(Ok(_)), Some(_)));
    let head = without_spaces(head);
    let starts_with_object = head.starts_with(b"{\"") || head.starts_with(b"[{\"");
    head == b"[]" || starts_with_object && !is_json_lines && has_snapshot_keys(&head)
}

fn without_spaces(text: &[u8]) -> Vec<u8> {
    let mut text = text.to_vec();
    text.retain(|byte| !byte.is_ascii_whitespace());
    text
}

pub(super) fn has_snapshot_keys(head: &[u8]) -> bool {
    const KEYS: [&str; 6] = [
        "\"segments\":",
        "\"device_traces\":",
        "\"allocator_settings\":",
        "\"segment_type\":",
        "\"total_size\":",
        "\"active_allocated\"",
    ];
    let head = without_spaces(head);
    (KEYS.iter()).any(|key| memchr::memmem::find(&head, key.as_bytes()).is_some())
}

pub(super) fn read(input: impl Read) -> serde_json::Result<(Tree, ValueId)> {
    let mut builder = TreeBuilder::default();
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(input));
    let root = builder.deserialize(&mut json)?;
    json.end()?;
    Ok((builder.tree, root))
}

#[derive(Default)]
struct TreeBuilder {
    tree: Tree,
    /// The items of the containers that are still open.
    pending: Vec<ValueId>,
    texts: HashMap<Box<str>, ValueId>,
}

impl TreeBuilder {
    fn close<E: Error>(&mut self, container: ValueId, from: usize) -> Result<ValueId, E> {
        let items = &self.pending[from..];
        self.tree.extend(container, items).map_err(E::custom)?;
        self.pending.truncate(from);
        Ok(container)
    }
}

impl<'de> DeserializeSeed<'de> for &mut TreeBuilder {
    type Value = ValueId;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<ValueId, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut TreeBuilder {
    type Value = ValueId;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<ValueId, E> {
        Ok(ValueId::NULL)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<ValueId, E> {
        Ok(if flag { ValueId::TRUE } else { ValueId::FALSE })
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<ValueId, E> {
        self.tree.number(number).map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<ValueId, E> {
        u64::try_from(number).map_or(Ok(ValueId::OTHER), |number| self.visit_u64(number))
    }

    /// Some JSON writers give every number a fraction or an exponent.
    fn visit_f64<E: Error>(self, number: f64) -> Result<ValueId, E> {
        if number.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&number) {
            return self.visit_u64(number as u64);
        }
        Ok(ValueId::OTHER)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<ValueId, E> {
        if let Some(&known) = self.texts.get(text) {
            return Ok(known);
        }
        self.tree.extend_text(text.as_bytes());
        let value = self.tree.end_text().map_err(E::custom)?;
        if self.texts.len() < MAX_INTERNED_TEXTS && text.len() <= MAX_INTERNED_TEXT_BYTES {
            self.texts.insert(text.into(), value);
        }
        Ok(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<ValueId, A::Error> {
        let list = self.tree.list().map_err(Error::custom)?;
        let from = self.pending.len();
        while let Some(item) = items.next_element_seed(&mut *self)? {
            self.pending.push(item);
        }
        self.close(list, from)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<ValueId, A::Error> {
        let dict = self.tree.dict().map_err(Error::custom)?;
        let from = self.pending.len();
        while let Some(key) = entries.next_key_seed(&mut *self)? {
            let value = entries.next_value_seed(&mut *self)?;
            self.pending.extend([key, value]);
        }
        self.close(dict, from)
    }
}
