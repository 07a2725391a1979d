//! Statistics that assume nothing of the distribution: few runs cannot show what it is.

use serde::Serialize;
use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Normal};

const MEDIAN_CONFIDENCE: f64 = 0.95;
/// The rank test is exact if either side has at most this many runs.
const EXACT_UP_TO: usize = 8;
/// The exact test allows for ties if the larger side has at most this many runs. Beyond that, ties
/// only make it stricter.
const TIES_UP_TO: usize = 200;

/// The values of one metric over several runs. They are sorted and finite, and there is at least
/// one.
pub struct Sample(Vec<f64>);

#[derive(Debug, PartialEq, Serialize)]
pub struct Summary {
    pub runs: usize,
    pub median: f64,
    pub low: f64,
    pub high: f64,
    /// The confidence that the true median is between `low` and `high`. With under six runs, it
    /// cannot reach 0.95.
    pub confidence: f64,
}

impl Sample {
    pub fn new(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
        values.sort_by(f64::total_cmp);
        (!values.is_empty()).then_some(Self(values))
    }

    pub fn values(&self) -> &[f64] {
        &self.0
    }

    pub fn min(&self) -> f64 {
        self.0[0]
    }

    pub fn max(&self) -> f64 {
        self.0[self.0.len() - 1]
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2] / 2.0 + self.0[(self.0.len() - 1) / 2] / 2.0
    }

    pub fn summary(&self) -> Summary {
        let runs = self.0.len();
        let below = Binomial::new(0.5, runs as u64).expect("a half is a probability");
        let confidence = |cut: usize| 1.0 - 2.0 * below.cdf(cut as u64);
        let cut = (1..runs / 2).take_while(|&cut| confidence(cut) >= MEDIAN_CONFIDENCE).count();
        let (low, high) = (self.0[cut], self.0[runs - 1 - cut]);
        let confidence = if runs == 1 { 0.0 } else { confidence(cut) };
        Summary { runs, median: self.median(), low, high, confidence }
    }
}

/// Mann and Whitney's test, two-sided, of whether `b` is shifted from `a`.
pub struct RankTest<'a> {
    a: &'a [f64],
    b: &'a [f64],
    null: Null,
}

/// The distribution of U, the number of pairs in which `b` is the smaller, if there were no shift.
enum Null {
    /// The cumulative probability of each value of U.
    Exact(Vec<f64>),
    Normal {
        mean: f64,
        deviation: f64,
    },
}

impl<'a> RankTest<'a> {
    pub fn new(Sample(a): &'a Sample, Sample(b): &'a Sample) -> Self {
        let mut all = [&a[..], b].concat();
        all.sort_by(f64::total_cmp);
        let ties = all.chunk_by(|x, y| x == y).map(|tie| tie.len() as f64);
        let ties: f64 = ties.map(|count| count.powi(3) - count).sum();
        let (n, pairs) = (all.len() as f64, (a.len() * b.len()) as f64);
        let (few, many) = (a.len().min(b.len()), a.len().max(b.len()));
        let null = if few <= EXACT_UP_TO {
            Null::Exact(exact_null(few, many))
        } else {
            let variance = pairs / 12.0 * (n + 1.0 - ties / (n * (n - 1.0)));
            Null::Normal { mean: pairs / 2.0, deviation: variance.max(0.0).sqrt() }
        };
        Self { a, b, null }
    }

    fn pairs(&self) -> usize {
        self.a.len() * self.b.len()
    }

    fn p_of(&self, u: f64) -> f64 {
        let tail = match &self.null {
            Null::Exact(chances) => chances[u.ceil() as usize],
            Null::Normal { deviation: 0.0, .. } => 1.0,
            Null::Normal { mean, deviation } => {
                Normal::standard().cdf((u + 0.5 - mean) / deviation)
            }
        };
        (2.0 * tail).min(1.0)
    }

    pub fn p(&self) -> f64 {
        let (few, many) =
            if self.a.len() <= self.b.len() { (self.a, self.b) } else { (self.b, self.a) };
        if few.len() <= EXACT_UP_TO && many.len() <= TIES_UP_TO {
            return permutation_p(few, many);
        }
        let count = |is_under: fn(f64, f64) -> bool| -> usize {
            self.a.iter().map(|&a| self.b.partition_point(|&b| is_under(b, a))).sum()
        };
        let u = (count(|b, a| b < a) + count(|b, a| b <= a)) as f64 / 2.0;
        self.p_of(u.min(self.pairs() as f64 - u))
    }

    /// Whether samples of these sizes could show a difference at all, whatever their values.
    pub fn can_reach(&self, alpha: f64) -> bool {
        let (few, many) = (self.a.len().min(self.b.len()), self.a.len().max(self.b.len()));
        let orders: f64 = (1..=few).map(|k| (many + k) as f64 / k as f64).product();
        2.0 / orders <= alpha
    }

    /// Hodges and Lehmann's interval: the shifts that the test would not reject.
    pub fn shift(&self, alpha: f64) -> (f64, f64) {
        let rejected = first_where(0, self.pairs() as i64 / 2, |u| self.p_of(u as f64) > alpha);
        let cut = (rejected - 1).max(0) as usize;
        (self.difference(cut), self.difference(self.pairs() - 1 - cut))
    }

    /// Returns the difference of this rank among all `b - a`. It is found by bisection, since there
    /// may be too many to list.
    fn difference(&self, rank: usize) -> f64 {
        // `flip` puts the bits of floats in the order of their values, and is its own inverse.
        let flip = |bits: i64| bits ^ (((bits >> 63) as u64) >> 1) as i64;
        let float = |key: i64| f64::from_bits(flip(key) as u64);
        let has_enough = |key| {
            let counts = self.a.iter().map(|&a| self.b.partition_point(|&b| b - a <= float(key)));
            counts.sum::<usize>() > rank
        };
        let [low, high] = [f64::MIN, f64::MAX].map(|bound| flip(bound.to_bits() as i64));
        float(first_where(low, high, has_enough)) + 0.0
    }
}

/// Returns the exact p-value, over every way to deal the values to the two sides. Counts of
/// instructions are often equal, and with the normal approximation, five such runs a side could
/// never differ.
fn permutation_p(a: &[f64], b: &[f64]) -> f64 {
    let all = [a, b].concat();
    // Use doubled ranks, so that the shared rank of equal values is a whole number.
    let rank =
        |x: &f64| all.iter().map(|y| usize::from(y < x) + usize::from(y <= x)).sum::<usize>();
    // `ways[n][sum]` counts the ways to take `n` values whose ranks add up to `sum`.
    let mut ways = vec![vec![0_u64; 2 * all.len() * a.len() + 1]; a.len() + 1];
    ways[0][0] = 1;
    for rank in all.iter().map(rank) {
        for taken in (1..=a.len()).rev() {
            (rank..ways[0].len()).for_each(|sum| ways[taken][sum] += ways[taken - 1][sum - rank]);
        }
    }
    let (ways, seen) = (&ways[a.len()], a.iter().map(rank).sum::<usize>());
    let count = |some: &[u64]| some.iter().sum::<u64>() as f64;
    (2.0 * count(&ways[..=seen]).min(count(&ways[seen..])) / count(ways)).min(1.0)
}

/// Bisects for the first number from `low` at which `holds` is true, or else returns `high`. Once
/// `holds` is true, it must stay so.
fn first_where(mut low: i64, mut high: i64, holds: impl Fn(i64) -> bool) -> i64 {
    while low < high {
        let middle = ((i128::from(low) + i128::from(high)) >> 1) as i64;
        if holds(middle) { high = middle } else { low = middle + 1 }
    }
    low
}

/// Returns the cumulative distribution of U. The numbers of orderings with each U are the
/// coefficients of a Gaussian binomial, which is built a factor at a time.
fn exact_null(few: usize, many: usize) -> Vec<f64> {
    let mut orders = vec![0_i128; few * many + 1];
    orders[0] = 1;
    for k in 1..=few {
        (many + k..orders.len()).rev().for_each(|u| orders[u] -= orders[u - many - k]);
        (k..orders.len()).for_each(|u| orders[u] += orders[u - k]);
    }
    let total = orders.iter().sum::<i128>() as f64;
    let add = |sum: &mut i128, count: &i128| {
        *sum += count;
        Some(*sum as f64 / total)
    };
    orders.iter().scan(0, add).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(values: impl IntoIterator<Item = i32>) -> Sample {
        Sample::new(values.into_iter().map(f64::from)).unwrap()
    }

    #[test]
    fn five_against_five_reach_one_in_126() {
        let (a, b) = (sample(1..=5), sample(11..=15));
        let test = RankTest::new(&a, &b);
        assert_eq!((test.p(), test.shift(0.01)), (2.0 / 252.0, (6.0, 14.0)));
        // Tables of the test give 2 as the critical U at 0.05.
        assert_eq!(test.shift(0.05), (7.0, 13.0));
        assert!(test.can_reach(0.01) && !test.can_reach(0.005));
    }

    #[test]
    fn a_tie_does_not_hide_a_difference() {
        let (a, b) = (sample([933, 934, 934, 935, 936]), sample([96, 97, 98, 99, 100]));
        assert_eq!(RankTest::new(&a, &b).p(), 2.0 / 252.0);
        for (a, b, orders) in [
            (sample([1, 1, 2]), sample(10..20), 286.0),
            (sample([1, 2]), sample((10..29).chain([10])), 231.0),
            (sample([1, 2]), sample([9; 300]), 45_451.0),
        ] {
            assert_eq!([RankTest::new(&a, &b).p(), RankTest::new(&b, &a).p()], [2.0 / orders; 2]);
        }
    }

    #[test]
    fn equal_runs_differ_by_nothing() {
        let same = sample([7; 6]);
        let test = RankTest::new(&same, &same);
        assert_eq!((test.p(), test.shift(0.01)), (1.0, (0.0, 0.0)));
    }

    #[test]
    fn one_run_has_no_confidence() {
        let Summary { median, low, high, confidence, .. } = sample([3]).summary();
        assert_eq!((median, low, high), (3.0, 3.0, 3.0));
        assert_eq!(confidence, 0.0);
    }
}
