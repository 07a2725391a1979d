//! Streams the CSV files of a result, and boils any number of rows down to a few hundred.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use csv::{ByteRecord, Reader, ReaderBuilder};
use zerosim_sys::files;

use crate::run::Run;

/// The longest row that is read, since the reader holds a whole row in memory.
const MAX_ROW: usize = 1 << 20;
const BUFFER: usize = 64 << 10;
const MAX_BINS: usize = 256;
const STEP_COLUMNS: [&str; 4] = ["filled_bytes", "elapsed_ns", "latency_ns", "time_ns"];

/// Lists a run's CSV files, sorted by path.
pub fn files_of(run: &Run) -> Vec<PathBuf> {
    let entries =
        run.folders().into_iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
    // While a run lasts, its directory has links to the files in its outbox. Skip those.
    let paths =
        entries.map(|entry| entry.path()).filter(|path| run.has_ended() || !path.is_symlink());
    let is_csv = |path: &PathBuf| path.extension().is_some_and(|e| e.eq_ignore_ascii_case("csv"));
    let mut paths: Vec<_> = paths.filter(is_csv).collect();
    paths.sort();
    paths
}

/// A reader that fails when too much has been read since the last whole row.
struct Bounded {
    file: File,
    since_row: usize,
    last_byte: u8,
    is_at_end: bool,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.since_row > MAX_ROW {
            return Err(io::Error::other("a row is over 1M long"));
        }
        let length = self.file.read(buffer)?;
        self.since_row += length;
        self.last_byte = buffer[..length].last().copied().unwrap_or(self.last_byte);
        self.is_at_end = length == 0;
        Ok(length)
    }
}

pub struct Table {
    reader: Reader<Bounded>,
    pub columns: Vec<String>,
    row: ByteRecord,
    /// Whether the run may have ended in mid-write, so that a last row with no line end may be half
    /// of one.
    may_be_cut: bool,
}

impl Table {
    pub fn open(path: &Path, may_be_cut: bool) -> Result<Self> {
        let file = files::open_plain(path)?;
        let file = Bounded { file, since_row: 0, last_byte: b'\n', is_at_end: false };
        let mut reader =
            ReaderBuilder::new().flexible(true).buffer_capacity(BUFFER).from_reader(file);
        let name = |name| String::from_utf8_lossy(name).trim().to_ascii_lowercase();
        let columns = reader.byte_headers()?.iter().map(name).collect();
        Ok(Self { reader, columns, row: ByteRecord::new(), may_be_cut })
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == name)
    }

    pub fn column(&self, name: &str) -> Result<usize> {
        self.find(name).with_context(|| format!("it has no column {name}"))
    }

    /// Moves to the next row, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            self.reader.get_mut().since_row = 0;
            let has_row = self.reader.read_byte_record(&mut self.row)?;
            let Bounded { is_at_end, last_byte, .. } = *self.reader.get_ref();
            if !has_row || (self.may_be_cut && is_at_end && last_byte != b'\n') {
                return Ok(false);
            }
            if self.row.as_slice().trim_ascii().is_empty() {
                continue;
            }
            let (line, columns) = (self.line(), self.columns.len());
            ensure!(self.row.len() == columns, "line {line} does not have {columns} fields");
            return Ok(true);
        }
    }

    fn line(&self) -> u64 {
        self.row.position().map_or(0, |position| position.line())
    }

    pub fn text(&self, column: usize) -> &str {
        std::str::from_utf8(self.row[column].trim_ascii()).unwrap_or_default()
    }

    pub fn real(&self, column: usize) -> Result<f64> {
        let number = self.text(column).parse().ok().filter(|n: &f64| n.is_finite());
        number
            .with_context(|| format!("line {}: {} is no number", self.line(), self.columns[column]))
    }

    /// Reads a field as a whole number. A fraction is rounded, and a negative number becomes 0.
    pub fn number(&self, column: usize) -> Result<u64> {
        self.text(column).parse().or_else(|_| self.real(column).map(|n| n.round() as u64))
    }
}

/// Follows the rows of a workload that fills memory in equal steps. Its last step may be short,
/// and would then pass for a quick one.
pub struct Steps {
    column: Option<usize>,
    filled: u64,
    whole: u64,
}

impl Steps {
    /// For any other file, no row is short.
    pub fn of(table: &Table) -> Self {
        let column = table.find("filled_bytes").filter(|_| table.columns == STEP_COLUMNS);
        Self { column, filled: 0, whole: 0 }
    }

    /// Must be asked of each row in turn.
    pub fn is_short(&mut self, table: &Table) -> Result<bool> {
        let Some(column) = self.column else { return Ok(false) };
        let before = std::mem::replace(&mut self.filled, table.number(column)?);
        let Some(step) = self.filled.checked_sub(before) else { return Ok(false) };
        self.whole = self.whole.max(step);
        Ok(step < self.whole)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Bin {
    count: u64,
    sum_x: f64,
    sum_y: f64,
    pub max: f64,
}

impl Bin {
    fn merge(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            sum_x: self.sum_x + other.sum_x,
            sum_y: self.sum_y + other.sum_y,
            max: self.max.max(other.max),
        }
    }

    pub fn mean(&self) -> (f64, f64) {
        (self.sum_x / self.count as f64, self.sum_y / self.count as f64)
    }
}

/// Gathers points into bins of equal width in x, starting from 0. The width doubles whenever a
/// point lies beyond the last bin.
#[derive(Clone)]
pub struct Bins {
    shift: u32,
    bins: Vec<Bin>,
}

impl Default for Bins {
    fn default() -> Self {
        Self { shift: 0, bins: vec![Bin::default(); MAX_BINS] }
    }
}

impl Bins {
    pub fn add(&mut self, x: u64, y: f64) {
        while x >> self.shift >= MAX_BINS as u64 {
            self.bins = self.bins.chunks(2).map(|pair| pair[0].merge(pair[1])).collect();
            self.bins.resize(MAX_BINS, Bin::default());
            self.shift += 1;
        }
        let bin = &mut self.bins[(x >> self.shift) as usize];
        *bin = bin.merge(Bin { count: 1, sum_x: x as f64, sum_y: y, max: y });
    }

    pub fn iter(&self) -> impl Iterator<Item = &Bin> {
        self.bins.iter().filter(|bin| bin.count > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: impl AsRef<[u8]>, may_be_cut: bool) -> Result<Vec<u64>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let read = || -> Result<_> {
            let (mut table, mut values) = (Table::open(file.path(), may_be_cut)?, Vec::new());
            while table.advance()? {
                values.push(table.number(table.column("a")?)?);
            }
            Ok(values)
        };
        read().map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_as_programs_write_it() {
        assert_eq!(
            read("\u{feff} A ,b\r\n1,x\r\n\r\n,\r\n\" 2.6\",y\r\n-1,z", false),
            Ok(vec![1, 3, 0])
        );
        assert_eq!(read("b,a\n0,1234\n0,12", true), Ok(vec![1234]));
        assert_eq!(read("b,a\n0,1234\n0,12\n", true), Ok(vec![1234, 12]));
    }

    #[test]
    fn damage_has_its_line() {
        assert_eq!(read("a\n1\nnan\n", false).unwrap_err(), "line 3: a is no number");
        assert_eq!(read("a,b\n1\n", false).unwrap_err(), "line 2 does not have 2 fields");
        let endless = format!("a\n\"{}", "\n".repeat(4 * MAX_ROW));
        assert_eq!(read(endless, false).unwrap_err(), "a row is over 1M long");
    }

    #[test]
    fn bins_keep_every_point_and_the_peak() {
        let mut bins = Bins::default();
        (0..100_000).for_each(|x| bins.add(x, if x == 777 { 9.0 } else { 1.0 }));
        bins.add(u64::MAX, 1.0);
        assert_eq!(bins.iter().map(|bin| bin.count).sum::<u64>(), 100_001);
        assert_eq!(bins.iter().map(|bin| bin.max).collect::<Vec<_>>(), [9.0, 1.0]);
    }
}
