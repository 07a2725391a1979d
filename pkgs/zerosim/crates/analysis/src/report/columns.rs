//! Reads a CSV file of the user's own, to plot each of its columns against the first.

use anyhow::Result;

use crate::samples::Table;

const MAX_COLUMNS: usize = 8;
const MAX_POINTS: usize = 512;

pub struct Column {
    pub x: String,
    pub y: String,
    pub points: Vec<(f64, f64)>,
}

/// Points that each stand for `stride` rows in a row. That doubles whenever there are too many.
struct Thinned {
    sums: Vec<[f64; 3]>,
    stride: f64,
}

impl Thinned {
    fn add(&mut self, x: f64, y: f64) {
        let sum = |all: &[[f64; 3]]| [0, 1, 2].map(|at| all.iter().map(|one| one[at]).sum());
        match self.sums.last_mut() {
            Some(last) if last[2] < self.stride => *last = sum(&[*last, [x, y, 1.0]]),
            _ => self.sums.push([x, y, 1.0]),
        }
        if self.sums.len() > MAX_POINTS {
            (self.sums, self.stride) = (self.sums.chunks(2).map(sum).collect(), 2.0 * self.stride);
        }
    }
}

/// A column counts if its first row has a number. If the first column does not, or is the only one,
/// the others are plotted against the row's number.
pub fn read(table: &mut Table) -> Result<Vec<Column>> {
    if !table.advance()? {
        return Ok(Vec::new());
    }
    let x = Some(0).filter(|_| table.columns.len() > 1 && table.real(0).is_ok());
    let numeric = (0..table.columns.len()).filter(|&y| Some(y) != x && table.real(y).is_ok());
    let thinned = |y| (y, Thinned { sums: Vec::new(), stride: 1.0 });
    let mut columns: Vec<_> = numeric.take(MAX_COLUMNS).map(thinned).collect();
    for row in 1_u64.. {
        let at = x.map_or(Ok(row as f64), |x| table.real(x))?;
        for (y, thinned) in columns.iter_mut().filter(|(y, _)| !table.text(*y).is_empty()) {
            thinned.add(at, table.real(*y)?);
        }
        if columns.is_empty() || !table.advance()? {
            break;
        }
    }
    let name =
        |column: usize| format!("{:.60}", table.columns[column].replace(char::is_control, " "));
    let column = |(y, thinned): (usize, Thinned)| Column {
        x: x.map_or("row".into(), name),
        y: name(y),
        points: thinned.sums.iter().map(|[x, y, rows]| (x / rows, y / rows)).collect(),
    };
    Ok(columns.into_iter().map(column).collect())
}
