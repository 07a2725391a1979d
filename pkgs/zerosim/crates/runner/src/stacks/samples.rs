//! Makes up a target's memory, for use in tests.

use std::collections::HashMap;

use proptest::prelude::*;

use super::memory::{Memory, PAGE};

pub const STACK: u64 = 0xffff_c900_0000_4000;

#[derive(Default)]
pub struct Pages(HashMap<u64, [u8; PAGE]>);

impl Pages {
    pub fn with(address: u64, words: &[u64]) -> Self {
        let mut pages = Self::default();
        pages.put(address, words);
        pages
    }

    pub fn put(&mut self, address: u64, words: &[u64]) {
        for (at, byte) in (address..).zip(words.iter().flat_map(|word| word.to_le_bytes())) {
            let offset = at as usize % PAGE;
            self.0.entry(at - offset as u64).or_insert([0; PAGE])[offset] = byte;
        }
    }
}

impl Memory for Pages {
    fn page(&mut self, address: u64) -> Option<&[u8; PAGE]> {
        self.0.get(&address)
    }
}

/// Gives words that point a little past `address`, and others that could overflow a sum.
pub fn word_near(address: u64) -> impl Strategy<Value = u64> {
    prop_oneof![
        4 => address..address + 0x400,
        1 => 0..64_u64,
        1 => u64::MAX - 64..,
        1 => any::<u64>(),
    ]
}
