//! Decides what to do with each mapping: it acts only where a rule's benefit exceeds the cost. Both
//! are in cycles, and the costs are CBMM's.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use zerosim_cbmm::profile::{Policy, Quantity, Rule, Section, Word};
use zerosim_shared::tsc::Rate;

use crate::mapping::{self, Mapping};
use crate::output;

const ZEROING: u64 = 200_000;
/// The extra cost of making a huge page: CBMM's cost for when none is free, plus that of reclaim.
const COMPACTION: u64 = (1 << 32) + 1_000_000_000;
const EAGER_US: u64 = 10;
/// The count of zeroed huge pages that are ready, in a kernel with `prezero.patch`.
const PREZEROED: &str = "/sys/module/prezero/parameters/ready";
const LINES_SHOWN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// A fault takes a huge page if one is free.
    Huge,
    /// Huge pages are made now, whatever that takes.
    Compact,
    Eager,
}

pub type Approved = Vec<(Range<u64>, Action)>;

pub struct Costs {
    eager: u64,
    can_prezero: bool,
}

impl Costs {
    pub fn of_this_machine() -> Self {
        let eager = Rate::measure().khz() * EAGER_US / 1000;
        Self { eager, can_prezero: Path::new(PREZEROED).exists() }
    }

    fn least(&self, policy: Policy) -> u64 {
        match policy {
            Policy::Huge if self.can_prezero => 0,
            Policy::Huge => ZEROING,
            Policy::Eager => self.eager,
        }
    }

    fn now(&self, policy: Policy) -> u64 {
        let any_ready = || std::fs::read_to_string(PREZEROED).is_ok_and(|n| n.trim() != "0");
        match policy {
            Policy::Huge if !(self.can_prezero && any_ready()) => ZEROING,
            _ => self.least(policy),
        }
    }
}

pub struct Judge {
    rules: Vec<Rule>,
    matched: Vec<bool>,
    costs: Costs,
    /// The log of decisions, if one is kept. An error in writing it is held until the end, since
    /// the command must go on.
    log: Option<io::Result<BufWriter<File>>>,
    huge_bytes: u64,
    eager_bytes: u64,
}

impl Judge {
    pub fn new(rules: Vec<Rule>, costs: Costs) -> Self {
        let matched = vec![false; rules.len()];
        Self { rules, matched, costs, log: None, huge_bytes: 0, eager_bytes: 0 }
    }

    pub fn start_log(&mut self) -> Result<()> {
        let header = "pid,section,start,end,policy,line,benefit,cost,decision,time_ns";
        self.log = Some(Ok(output::csv("cbmm.csv", header)?));
        Ok(())
    }

    pub fn uses_addresses(&self) -> bool {
        self.rules.iter().flat_map(|rule| &rule.conditions).any(|c| c.quantity == Quantity::Addr)
    }

    fn why_futile(&self, rule: &Rule) -> Option<String> {
        let cost = self.costs.least(rule.policy);
        if rule.benefit <= cost {
            Some(format!("the benefit does not exceed the cost of {cost} cycles"))
        } else if (rule.policy, rule.section) == (Policy::Huge, Section::Code) {
            Some("only anonymous memory gets huge pages".into())
        } else {
            is_contradictory(rule).then(|| "the conditions exclude each other".into())
        }
    }

    /// Returns warnings about the rules that can never fire.
    pub fn futile(&self) -> Vec<String> {
        let reasons = self.rules.iter().filter_map(|r| Some((self.why_futile(r)?, r.line)));
        let mut reasons: Vec<_> = reasons.collect();
        reasons.sort();
        let warning = |same: &[(String, usize)]| {
            let lines: Vec<_> = same.iter().map(|&(_, line)| line).collect();
            format!("{} can never fire: {}", name_lines(&lines), same[0].0)
        };
        reasons.chunk_by(|a, b| a.0 == b.0).map(warning).collect()
    }

    /// Returns the actions that are approved for a mapping. For each policy, an address belongs to
    /// the first rule that covers it.
    pub fn decide(&mut self, pid: i32, mapping: &Mapping) -> Approved {
        let mut approved = Vec::new();
        for policy in [Policy::Huge, Policy::Eager] {
            let mut open = vec![mapping.range.clone()];
            for index in 0..self.rules.len() {
                let rule = Some(&self.rules[index]).filter(|rule| rule.policy == policy);
                let Some(part) = rule.and_then(|rule| mapping.covered_by(rule)) else { continue };
                for range in mapping::take(&mut open, &part) {
                    approved.extend(self.weigh(pid, index, &range).map(|action| (range, action)));
                }
            }
        }
        approved
    }

    fn weigh(&mut self, pid: i32, index: usize, range: &Range<u64>) -> Option<Action> {
        let &Rule { line, policy, section, benefit, .. } = &self.rules[index];
        self.matched[index] = true;
        let cost = self.costs.now(policy);
        let (action, decision, cost) = match policy {
            _ if benefit <= cost => (None, "no", cost),
            Policy::Huge if benefit > cost + COMPACTION => {
                (Some(Action::Compact), "compact", cost + COMPACTION)
            }
            Policy::Huge => (Some(Action::Huge), "yes", cost),
            Policy::Eager => (Some(Action::Eager), "yes", cost),
        };
        match action {
            Some(Action::Eager) => self.eager_bytes += range.end - range.start,
            Some(_) => self.huge_bytes += range.end - range.start,
            None => {}
        }
        if let Some(Ok(log)) = &mut self.log {
            let (section, policy, Range { start, end }) = (section.word(), policy.word(), range);
            let (what, time) = (format!("{pid},{section},{start:#x},{end:#x}"), output::time_ns());
            let row = writeln!(log, "{what},{policy},{line},{benefit},{cost},{decision},{time}");
            if let Err(error) = row {
                self.log = Some(Err(error));
            }
        }
        action
    }

    pub fn finish(mut self) -> Result<()> {
        let unmatched = self.rules.iter().zip(&self.matched).filter(|(_, matched)| !**matched);
        let unmatched = unmatched.filter(|(rule, _)| self.why_futile(rule).is_none());
        let lines: Vec<_> = unmatched.map(|(rule, _)| rule.line).collect();
        if !lines.is_empty() {
            output::say(format_args!("{} matched nothing", name_lines(&lines)));
        }
        if let Some(log) = self.log.take() {
            log.and_then(|mut log| log.flush()).context("cannot write cbmm.csv")?;
            output::metrics([
                ("cbmm_huge_bytes", self.huge_bytes),
                ("cbmm_eager_bytes", self.eager_bytes),
            ])?;
        }
        Ok(())
    }
}

fn is_contradictory(rule: &Rule) -> bool {
    Quantity::ALL.iter().any(|&(_, quantity)| {
        let values = |order| {
            let same = rule.conditions.iter().filter(move |c| c.quantity == quantity);
            same.filter(move |c| c.order == order).map(|c| c.value)
        };
        let (low, high) = (values(Ordering::Greater).max(), values(Ordering::Less).min());
        low.zip(high).is_some_and(|(low, high)| low >= high)
            || values(Ordering::Equal).min() != values(Ordering::Equal).max()
    })
}

fn name_lines(lines: &[usize]) -> String {
    let shown: Vec<_> = lines.iter().take(LINES_SHOWN).map(usize::to_string).collect();
    match lines.len() {
        1 => format!("line {}", shown[0]),
        ..=LINES_SHOWN => format!("lines {}", shown.join(", ")),
        all => format!("lines {} and {} more", shown.join(", "), all - LINES_SHOWN),
    }
}

#[cfg(test)]
mod tests {
    use zerosim_cbmm::profile::parse;

    use super::*;

    fn judge(profile: &str) -> Judge {
        Judge::new(parse(profile).unwrap(), Costs { eager: 30_000, can_prezero: false })
    }

    fn decide(profile: &str) -> Approved {
        judge(profile).decide(1, &Mapping::anonymous(Section::Heap, 0..0x9000, 0))
    }

    #[test]
    fn the_benefit_must_exceed_the_cost() {
        for (rule, expected) in [
            ("huge,heap,200000", None),
            ("huge,heap,200001", Some(Action::Huge)),
            ("huge,heap,5295167296", Some(Action::Huge)),
            ("huge,heap,5295167297", Some(Action::Compact)),
            ("eager,heap,30000", None),
            ("eager,heap,30001", Some(Action::Eager)),
        ] {
            assert_eq!(decide(rule).pop().map(|(_, action)| action), expected, "{rule}");
        }
    }

    #[test]
    fn the_first_rule_of_each_policy_wins() {
        let approved =
            decide("huge,heap,0,addr,>,0x1000,addr,<,0x3000\nhuge,heap,999999\neager,heap,999999");
        let huge = [0..0x1000, 0x3000..0x9000].map(|range| (range, Action::Huge));
        assert_eq!(approved, [&huge[..], &[(0..0x9000, Action::Eager)]].concat());
    }

    #[test]
    fn futile_rules_are_named_by_reason() {
        let profile = "huge,code,999999\nhuge,heap,999999,addr,>,9,addr,<,8\nhuge,heap,999999\n";
        let expected = [
            "line 1 can never fire: only anonymous memory gets huge pages",
            "lines 4, 5, 6, 7, 8 and 2 more can never fire: \
             the benefit does not exceed the cost of 30000 cycles",
            "line 2 can never fire: the conditions exclude each other",
        ];
        assert_eq!(judge(&format!("{profile}{}", "eager,mmap,1\n".repeat(7))).futile(), expected);
    }
}
