//! One reading of a monitor's source, as CSV.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use zerosim_shared::monitor::Source;
use zerosim_shared::procfs::Counters;

pub struct Table {
    pub header: String,
    rows: Vec<String>,
}

impl Table {
    pub fn read(source: Source) -> Result<Self> {
        let read = |name: &str| {
            fs::read_to_string(format!("/proc/{name}"))
                .with_context(|| format!("cannot read /proc/{name}"))
        };
        Ok(match source {
            Source::Buddyinfo => Self::of_zones(&read("buddyinfo")?),
            Source::Meminfo | Source::Vmstat => {
                Self::wide(Counters::from(read(source.name())?).iter())
            }
            Source::Psi => {
                let mut fields = Vec::new();
                for resource in ["cpu", "memory", "io"] {
                    let text = read(&format!("pressure/{resource}"))
                        .context("the kernel needs CONFIG_PSI, and psi=1 if that is off")?;
                    fields.extend(stalls(resource, &text));
                }
                Self::wide(fields.iter().map(|(name, total)| (name.as_str(), *total)))
            }
        })
    }

    pub fn rows_at(&self, time: Duration) -> String {
        self.rows.iter().map(|row| format!("{},{row}\n", time.as_nanos())).collect()
    }

    fn wide<'a>(fields: impl Iterator<Item = (&'a str, u64)>) -> Self {
        let (names, values): (Vec<_>, Vec<_>) = fields.map(|(n, v)| (n, v.to_string())).unzip();
        Self { header: names.join(","), rows: vec![values.join(",")] }
    }

    /// Parses `/proc/buddyinfo`, whose lines have `Node 0, zone Normal` and then a count for each
    /// order.
    fn of_zones(text: &str) -> Self {
        let row = |line: &str| {
            let (node, rest) = line.strip_prefix("Node ")?.split_once(", zone")?;
            Some([node].into_iter().chain(rest.split_whitespace()).collect::<Vec<_>>().join(","))
        };
        let rows: Vec<_> = text.lines().filter_map(row).collect();
        let orders = rows.first().map_or(0, |row| row.split(',').skip(2).count());
        let header = (0..orders).fold("node,zone".into(), |all, n| format!("{all},order{n}"));
        Self { header, rows }
    }
}

/// Parses the totals in a file of `/proc/pressure`. Its lines have `some` or `full`, three
/// averages, and `total=MICROSECONDS`.
fn stalls(resource: &str, text: &str) -> impl Iterator<Item = (String, u64)> {
    text.lines().filter_map(move |line| {
        let ((kind, _), (_, total)) = (line.split_once(' ')?, line.rsplit_once("total=")?);
        Some((format!("{resource}_{kind}_us"), total.parse().ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_zone_is_a_row() {
        let table = Table::of_zones(
            "Node 0, zone      DMA      1      0 \nNode 12, zone   Normal 1234567 8 \n",
        );
        assert_eq!(table.header, "node,zone,order0,order1");
        assert_eq!(table.rows_at(Duration::from_nanos(5)), "5,0,DMA,1,0\n5,12,Normal,1234567,8\n");
    }

    #[test]
    fn sizes_become_bytes_and_counts_stay() {
        let meminfo = Counters::from(String::from("Active(anon):  2 kB\nHugePages_Total:  3\n"));
        let table = Table::wide(meminfo.iter());
        assert_eq!(table.header, "Active(anon),HugePages_Total");
        assert_eq!(table.rows, ["2048,3"]);
    }

    #[test]
    fn only_the_totals_of_pressure_are_kept() {
        let text = "some avg10=1.50 avg60=0.00 avg300=0.00 total=42\nfull avg10=0.00 total=7\n";
        assert!(stalls("io", text).eq([("io_some_us".into(), 42), ("io_full_us".into(), 7)]));
    }
}
