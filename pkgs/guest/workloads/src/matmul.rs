//! Multiplies integer matrices of zeros, in place of the original 0sim's Metis.
//!
//! Square matrices of a terabyte would take years. A tall one times a small one takes time in
//! proportion to its size, and still reads or writes every word.

use std::hint::black_box;

use anyhow::Result;
use memmap2::MmapMut;
use zerosim_shared::tsc;
use zerosim_shared::workload::Write;

use crate::report::Steps;
use crate::{memory, touch};

const WIDTH: usize = 16;

type Row = [u32; WIDTH];

pub fn run(bytes: usize) -> Result<()> {
    let mut steps = Steps::create("matmul")?;
    round(bytes, &mut steps)?;
    steps.finish()
}

/// Does one multiplication, with half of `bytes` for the tall matrix and half for the product. Both
/// are freed at the end.
pub fn round(bytes: usize, steps: &mut Steps) -> Result<()> {
    let (mut tall, mut product) = (memory::map(bytes / 2)?, memory::map(bytes / 2)?);
    // Write to every page, or the matrix would all be the kernel's one page of zeros.
    touch::sweep(&mut tall, Write::Zeros, |_, _| Ok(()))?;
    let small = black_box([[0; WIDTH]; WIDTH]);

    let step = memory::step_of(bytes) / 2 / size_of::<Row>();
    for (tall, product) in rows(&mut tall).chunks(step).zip(rows(&mut product).chunks_mut(step)) {
        let start = tsc::now();
        multiply(tall, &small, product);
        steps.record(2 * size_of_val(black_box(product)), tsc::now().saturating_sub(start))?;
    }
    Ok(())
}

fn rows(mapping: &mut MmapMut) -> &mut [Row] {
    // SAFETY: any bytes are a valid row.
    unsafe { mapping.align_to_mut() }.1
}

fn multiply(tall: &[Row], small: &[Row; WIDTH], product: &mut [Row]) {
    for (row, result) in tall.iter().zip(product) {
        let mut sums: Row = [0; WIDTH];
        for (factor, terms) in row.iter().zip(small) {
            for (sum, term) in sums.iter_mut().zip(terms) {
                *sum = sum.wrapping_add(factor.wrapping_mul(*term));
            }
        }
        *result = sums;
    }
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use super::*;

    #[test]
    fn it_is_a_matrix_product() {
        let doubles_and_shifts = from_fn(|i| from_fn(|j| if j == i + 1 { 2 } else { 0 }));
        let mut product = [[9; WIDTH]];
        multiply(&[from_fn(|i| i as u32 + 1)], &doubles_and_shifts, &mut product);
        assert_eq!(product, [from_fn(|j| 2 * j as u32)]);
    }
}
