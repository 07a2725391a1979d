//! Solves a sparse linear system by conjugate gradients, in place of NAS CG.
//!
//! The matrix is the identity plus the Laplacian of a graph with random weights. So it is symmetric
//! and positive definite, with eigenvalues from 1 to 17 whatever its size, and the number of
//! iterations does not grow. Its data is real, and hardly compresses.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use zerosim_shared::tsc;

use crate::report::{Latencies, metric};

/// How many permutations define the graph. Each joins a node to its image and to its preimage.
const PERMUTATIONS: usize = 4;
/// The memory that one row takes: its part of the matrix, and of the solver's four vectors.
const ROW_BYTES: usize = size_of::<Row>() + 4 * size_of::<f64>();
const TOLERANCE: f64 = 1e-8;
/// The cap on iterations. With eigenvalues from 1 to 17, the solver needs at most 42.
const MAX_ITERATIONS: u32 = 100;

/// A node's neighbours, and the weights of the edges to them.
type Row = [[(usize, f64); 2]; PERMUTATIONS];

pub fn run(bytes: usize) -> Result<()> {
    let mut latencies = Latencies::create("cg", "iteration,residual")?;
    let matrix = generate(bytes / ROW_BYTES)?;
    let (iterations, residual) = solve(&matrix, |iteration, residual, cycles| {
        latencies.record(format_args!("{iteration},{residual:.3e}"), cycles)
    })?;
    metric("filled_bytes", matrix.len() * ROW_BYTES)?;
    latencies.finish()?;
    metric("rows", matrix.len())?;
    metric("iterations", iterations)?;
    metric("residual", format_args!("{residual:.3e}"))?;
    ensure!(residual < 2.0 * TOLERANCE, "the solution is wrong: its residual is {residual:.3e}");
    Ok(())
}

fn array<T>(length: usize, element: impl FnMut(usize) -> T) -> Result<Vec<T>> {
    let mut array = Vec::new();
    array.try_reserve_exact(length).context("cannot allocate the system")?;
    array.extend((0..length).map(element));
    Ok(array)
}

/// Returns a pseudo-random number from 0 to 1, which is always the same for the same arguments.
fn noise(stream: usize, index: usize) -> f64 {
    Rng::with_seed(((stream as u64) << 56) | index as u64).f64()
}

fn right_side(row: usize) -> f64 {
    noise(PERMUTATIONS, row) - 0.5
}

/// Returns the inverse of `number` modulo `modulus`, if it has one.
fn inverse(number: usize, modulus: usize) -> Option<usize> {
    let (mut last, mut next) = ((modulus as i64, 0), (number as i64, 1));
    while next.0 != 0 {
        let quotient = last.0 / next.0;
        (last, next) = (next, (last.0 - quotient * next.0, last.1 - quotient * next.1));
    }
    (last.0 == 1).then(|| last.1.rem_euclid(modulus as i64) as usize)
}

/// Builds the matrix. Each permutation multiplies by a constant, which scatters the neighbours and
/// yet lets rows be written in order. A shuffle would have the platform page all the matrix in and
/// out.
fn generate(rows: usize) -> Result<Vec<Row>> {
    let mut rng = Rng::with_seed(1);
    let factors = [(); PERMUTATIONS].map(|()| {
        loop {
            let factor = rng.usize(1..rows);
            if let Some(inverse) = inverse(factor, rows) {
                break [factor, inverse];
            }
        }
    });
    array(rows, |row| {
        std::array::from_fn(|k| {
            let [to, from] = factors[k].map(|f| (row as u128 * f as u128 % rows as u128) as usize);
            [(to, noise(k, row)), (from, noise(k, from))]
        })
    })
}

/// Returns one element of the product of the matrix and a vector.
fn apply(matrix: &[Row], vector: &[f64], row: usize) -> f64 {
    let edges = matrix[row].as_flattened().iter();
    vector[row] + edges.map(|&(to, weight)| weight * (vector[row] - vector[to])).sum::<f64>()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Solves the system, and returns the number of iterations and the relative residual. The residual
/// is worked out afresh from the solution, so memory that was corrupted on the way shows in it.
fn solve(
    matrix: &[Row],
    mut record: impl FnMut(u32, f64, u64) -> Result<()>,
) -> Result<(u32, f64)> {
    let rows = matrix.len();
    let (mut solution, mut image) = (array(rows, |_| 0.0)?, array(rows, |_| 0.0)?);
    let (mut residual, mut direction) = (array(rows, right_side)?, array(rows, right_side)?);
    let first_square = dot(&residual, &residual);
    let relative = |square: f64| (square / first_square).sqrt();
    let (mut square, mut iterations) = (first_square, 0);

    while relative(square) > TOLERANCE && iterations < MAX_ITERATIONS {
        let start = tsc::now();
        image.iter_mut().enumerate().for_each(|(row, y)| *y = apply(matrix, &direction, row));
        let step = square / dot(&direction, &image);
        solution.iter_mut().zip(&direction).for_each(|(x, d)| *x += step * d);
        residual.iter_mut().zip(&image).for_each(|(r, y)| *r -= step * y);
        let last_square = std::mem::replace(&mut square, dot(&residual, &residual));
        let kept = square / last_square;
        direction.iter_mut().zip(&residual).for_each(|(d, r)| *d = r + kept * *d);
        iterations += 1;
        record(iterations, relative(square), tsc::now().saturating_sub(start))?;
    }
    let errors = (0..rows).map(|row| right_side(row) - apply(matrix, &solution, row));
    Ok((iterations, relative(errors.map(|error| error * error).sum())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inverses_exist_only_without_a_common_factor() {
        assert_eq!([1, 3, 4, 9].map(|n| inverse(n, 10)), [Some(1), Some(7), None, Some(9)]);
    }

    #[test]
    fn the_matrix_is_symmetric() {
        let matrix = generate(30).unwrap();
        let element = |row, column| {
            apply(&matrix, &array(30, |index| f64::from(index == column)).unwrap(), row)
        };
        for (i, j) in (0..30).flat_map(|i| (0..i).map(move |j| (i, j))) {
            assert!((element(i, j) - element(j, i)).abs() < 1e-12, "{i}, {j}");
        }
    }

    #[test]
    fn it_converges_unless_the_matrix_is_damaged() {
        let mut matrix = generate(1000).unwrap();
        let (iterations, residual) = solve(&matrix, |_, _, _| Ok(())).unwrap();
        assert!((10..=42).contains(&iterations) && residual < TOLERANCE, "{iterations} {residual}");
        matrix[7][0][0].1 = 1e6;
        assert!(solve(&matrix, |_, _, _| Ok(())).unwrap().1 > 2.0 * TOLERANCE);
    }
}
