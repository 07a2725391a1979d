//! Fits `a + b * n^i * log(n)^j` to measurements, and predicts from that. docs/scaling.md has the
//! method.

use statrs::distribution::{ChiSquared, ContinuousCDF, StudentsT};

/// A curve through three points can be anything, and one more size is held out to check it.
pub const MIN_SIZES: usize = 4;
/// How far even exact counts stray from any simple curve, as a share of their value.
const ROUGHNESS: f64 = 0.01;
/// A shape is in the interval if its score is within this of the best, with half of its cost.
const PLAUSIBLE: f64 = 6.0;
/// The half-width of one shape's interval, in standard errors.
const WIDTH: f64 = 2.5;
/// By what share the other sizes may miss the largest, beyond their interval.
const MAX_MISS: f64 = 0.15;
/// Stands in for the size of values that are all zero, so that their weights are finite.
const TINY: f64 = 1e-100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub power: f64,
    pub logs: i32,
    /// By how much its sum of squares has to be below that of a constant, for it to be chosen. A
    /// profile has hundreds of functions, so the odds against chance have to be long.
    cost: f64,
}

const fn shape(power: f64, logs: i32, cost: f64) -> Shape {
    Shape { power, logs, cost }
}

const SHAPES: [Shape; 10] = [
    shape(0.0, 0, 0.0),
    shape(-1.0, 0, 16.0),
    shape(1.0, 0, 16.0),
    shape(0.0, 1, 20.0),
    shape(0.5, 0, 24.0),
    shape(1.0, 1, 28.0),
    shape(2.0, 0, 30.0),
    shape(1.5, 0, 34.0),
    shape(3.0, 0, 36.0),
    shape(2.0, 1, 40.0),
];

impl Shape {
    fn at(self, n: f64) -> f64 {
        n.powf(self.power) * (2.0 * n).log2().powi(self.logs)
    }

    pub fn grows(self) -> bool {
        self.power > 0.0 || self.logs > 0
    }

    pub fn describe(self) -> String {
        let power = match self.power {
            0.0 if self.logs == 0 => "constant".into(),
            0.0 => String::new(),
            1.0 => "n".into(),
            -1.0 => "1/n".into(),
            power => format!("n^{power}"),
        };
        format!("{power}{}", if self.logs > 0 { " log n" } else { "" }).trim().into()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// The size, in pages or in vCPUs.
    pub n: f64,
    pub value: f64,
    /// What one sample stands for, if the value is a sum of samples, and else 0.
    pub quantum: f64,
}

impl Point {
    fn variance(&self, expected: f64, floor: f64) -> f64 {
        let size = (self.value.abs() + expected.max(0.0)) / 2.0;
        self.quantum * size.max(self.quantum / 2.0) + (ROUGHNESS * size).powi(2) + floor
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// One shape, fitted by weighted least squares, as a line through the points' centre.
#[derive(Clone, Copy)]
struct Line {
    shape: Shape,
    centre: (f64, f64),
    slope: f64,
    /// Of the centre's value, and of the slope.
    variances: (f64, f64),
    squares: f64,
}

impl Line {
    /// Returns `None` if the values fall where the shape rises.
    fn fit(shape: Shape, points: &[Point]) -> Option<Self> {
        let floor = (1e-6 * points.iter().map(|p| p.value.abs()).fold(TINY, f64::max)).powi(2);
        let mut line: Option<Self> = None;
        // A count's variance depends on its expected value, so the weights are refined in turns.
        for _ in 0..4 {
            let weight =
                |p: &Point| 1.0 / p.variance(line.map_or(p.value, |line| line.at(p.n)), floor);
            let sum = |term: &dyn Fn(&Point) -> f64| {
                points.iter().map(|p| weight(p) * term(p)).sum::<f64>()
            };
            let total = sum(&|_| 1.0);
            let (x, y) = (sum(&|p| shape.at(p.n)) / total, sum(&|p| p.value) / total);
            let spread = if shape == SHAPES[0] {
                f64::INFINITY
            } else {
                sum(&|p| (shape.at(p.n) - x).powi(2))
            };
            let slope = sum(&|p| (shape.at(p.n) - x) * (p.value - y)) / spread;
            let squares = sum(&|p| (p.value - y - slope * (shape.at(p.n) - x)).powi(2));
            line = Some(Self {
                shape,
                centre: (x, y),
                slope,
                variances: (1.0 / total, 1.0 / spread),
                squares,
            });
        }
        line.filter(|line| line.slope >= 0.0 && line.squares.is_finite())
    }

    fn at(&self, n: f64) -> f64 {
        self.centre.1 + self.slope * (self.shape.at(n) - self.centre.0)
    }

    fn variance_at(&self, n: f64) -> f64 {
        self.variances.0 + self.variances.1 * (self.shape.at(n) - self.centre.0).powi(2)
    }
}

/// Whether the values fall with each size and then rise with each, as when more CPUs share the work
/// and add to it. No one shape does that, and a constant would pass for their average.
fn turns(points: &[Point], sizes: &[f64]) -> bool {
    let runs = |n: f64| points.iter().filter(move |point| point.n == n);
    let mean = |n: f64| runs(n).map(|point| point.value).sum::<f64>() / runs(n).count() as f64;
    let falls = sizes.windows(2).take_while(|pair| mean(pair[1]) < mean(pair[0])).count();
    let is_clearly_above_the_turn = |n: f64| {
        let clears = |high: &Point, low: &Point| {
            let error = (high.variance(high.value, 0.0) + low.variance(low.value, 0.0)).sqrt();
            high.value - low.value > WIDTH * error
        };
        runs(n).all(|high| runs(sizes[falls]).all(|low| clears(high, low)))
    };
    sizes[falls..].windows(2).all(|pair| mean(pair[1]) > mean(pair[0]))
        && [sizes[0], sizes[sizes.len() - 1]].into_iter().all(is_clearly_above_the_turn)
}

pub struct Fit {
    best: Line,
    plausible: Vec<Line>,
    /// How many times the variances are too small, at the most.
    noise: f64,
}

impl Fit {
    fn of(points: &[Point]) -> Option<Self> {
        let lines: Vec<_> = SHAPES.iter().filter_map(|&shape| Line::fit(shape, points)).collect();
        let least = lines.iter().map(|line| line.squares).reduce(f64::min)?;
        let freedom = points.len() as f64 - 2.0;
        let noise = match least <= ChiSquared::new(freedom).ok()?.inverse_cdf(0.95) {
            true => (least / freedom).max(1.0),
            // The noise is then known only from these few points, which Student's t allows for.
            false => {
                least / freedom
                    * (StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(0.9995) / 3.3).powi(2)
            }
        };
        let score = |line: &Line, share: f64| line.squares / noise + share * line.shape.cost;
        let best = *lines.iter().min_by(|a, b| score(a, 1.0).total_cmp(&score(b, 1.0)))?;
        let bar = score(&best, 0.5) + PLAUSIBLE;
        Some(Self {
            best,
            plausible: lines.into_iter().filter(|line| score(line, 0.5) <= bar).collect(),
            noise,
        })
    }

    /// Fits the points, or says why they support no prediction.
    pub fn checked(points: &[Point]) -> Result<Self, String> {
        let mut sizes: Vec<_> = points.iter().map(|point| point.n).collect();
        sizes.sort_by(f64::total_cmp);
        sizes.dedup();
        let Some(&largest) = sizes.last().filter(|_| sizes.len() >= MIN_SIZES) else {
            return Err(format!("it takes {MIN_SIZES} sizes, and there are {}", sizes.len()));
        };
        if turns(points, &sizes) {
            return Err("it falls and then rises; run only the sizes past its turn".into());
        }
        let (held, rest): (Vec<Point>, Vec<_>) =
            points.iter().partition(|point| point.n == largest);
        let (fit, without) = Self::of(points).zip(Self::of(&rest)).ok_or("no curve fits")?;

        let seen = held.iter().map(|point| point.value).sum::<f64>() / held.len() as f64;
        let Estimate { value, low, high } = without.predict(largest);
        let error = (held[0].quantum * seen.max(value) / held.len() as f64).sqrt();
        let slack = MAX_MISS * seen.abs() + 3.0 * error;
        if !(low - slack..=high + slack).contains(&seen) {
            let share = 100.0 * (value / seen).min(100.0);
            return Err(format!("the smaller sizes predict {share:.0}% of what the largest has"));
        }
        // With much noise any shape passes that test, and a constant then wins by its low cost.
        let misses = points
            .iter()
            .map(|p| ((p.value - fit.best.at(p.n)).powi(2) - 9.0 * p.quantum * p.value).max(0.0));
        let miss = (misses.sum::<f64>() / points.len() as f64).sqrt();
        match miss
            > MAX_MISS
                * points.iter().map(|p| p.value.abs().max(10.0 * p.quantum)).fold(0.0, f64::max)
        {
            true => Err("the runs lie too far from any one curve".into()),
            false => Ok(fit),
        }
    }

    pub fn shape(&self) -> Shape {
        self.best.shape
    }

    /// The interval covers every shape that the points leave plausible.
    pub fn predict(&self, n: f64) -> Estimate {
        let bounds = |sign: f64| {
            let bound = move |line: &Line| {
                line.at(n) + sign * WIDTH * (self.noise * line.variance_at(n)).sqrt()
            };
            self.plausible.iter().map(bound)
        };
        Estimate {
            value: self.best.at(n).max(0.0),
            low: bounds(-1.0).fold(f64::INFINITY, f64::min).max(0.0),
            high: bounds(1.0).filter(|bound| *bound > TINY).fold(0.0, f64::max),
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const SIZES: [f64; 5] = [1.0, 2.0, 4.0, 8.0, 16.0];
    const PAGES: f64 = 1048576.0;

    /// Two runs of each size. `counts` gives the mean number of samples, and `noise` scales it.
    fn sampled(rng: &mut Rng, noise: f64, counts: impl Fn(f64) -> f64) -> Vec<Point> {
        let point = |size: f64| {
            let mean = counts(size) * (1.0 + noise * (2.0 * rng.f64() - 1.0));
            let arrivals = std::iter::repeat_with(|| -rng.f64().ln()).scan(0.0, |time, gap| {
                *time += gap;
                Some(*time).filter(|time| *time < mean)
            });
            Point { n: size * PAGES, value: arrivals.count() as f64, quantum: 1.0 }
        };
        SIZES.repeat(2).into_iter().map(point).collect()
    }

    /// In how many of 200 seeded tries a fit passes a test.
    fn tally(noise: f64, counts: fn(f64) -> f64, passes: impl Fn(&Fit) -> bool) -> usize {
        let fits =
            (0..200).map(|seed| Fit::checked(&sampled(&mut Rng::with_seed(seed), noise, counts)));
        fits.filter(|fit| fit.as_ref().is_ok_and(&passes)).count()
    }

    #[test]
    fn what_does_not_grow_is_not_said_to() {
        for noise in [0.0, 0.2] {
            for counts in [|_| 0.5, |_| 20.0, |_| 2000.0] {
                assert_eq!(tally(noise, counts, |fit| fit.shape().grows()), 0);
            }
        }
    }

    #[test]
    fn a_line_is_not_taken_for_worse() {
        for counts in [|n| 2.0 * n, |n| 20.0 * n, |n| 500.0 + 200.0 * n] {
            assert!(tally(0.0, counts, |fit| fit.shape().power > 1.0) <= 1);
        }
    }

    #[test]
    fn a_square_is_found_from_a_few_hundred_samples() {
        assert!(tally(0.0, |n| n * n, |fit| fit.shape().power == 2.0) >= 190);
    }

    #[test]
    fn the_interval_covers_the_truth_at_256_times_the_largest_size() {
        let curves: [fn(f64) -> f64; 5] = [
            |_| 300.0,
            |n| 500.0 + 200.0 * n,
            |n| 10.0 * n * (2.0 * n * PAGES).log2(),
            |n| 20.0 * n.powf(1.5),
            |n| 50.0 + 2.0 * n * n,
        ];
        for (number, counts) in curves.into_iter().enumerate() {
            let covered = tally(0.0, counts, |fit| {
                let Estimate { low, high, .. } = fit.predict(4096.0 * PAGES);
                (low..=high).contains(&counts(4096.0))
            });
            assert!(covered >= 180, "curve {number}: {covered}");
        }
    }

    #[test]
    fn what_falls_and_then_rises_is_not_taken_for_a_constant() {
        // Linux 6.12's boot on so many vCPUs.
        let boots = [(2.0, 1.112), (4.0, 0.931), (8.0, 1.003), (16.0, 1.116), (32.0, 1.344)];
        let points = boots.map(|(n, value)| Point { n, value, quantum: 0.0 });
        assert!(Fit::checked(&points).err().unwrap().starts_with("it falls and then rises"));
        assert_eq!(Fit::checked(&points[1..]).unwrap().shape().power, 1.0);
    }

    #[test]
    fn a_step_or_too_few_sizes_give_no_prediction() {
        assert_eq!(tally(0.0, |n| if n < 16.0 { 500.0 } else { 5000.0 }, |_| true), 0);
        assert_eq!(tally(0.0, |n| if n < 4.0 { 500.0 } else { 5000.0 }, |_| true), 0);
        let points = sampled(&mut Rng::with_seed(1), 0.0, |n| n);
        assert_eq!(Fit::checked(&points[..3]).err().unwrap(), "it takes 4 sizes, and there are 3");
    }
}
