//! Builds the smallest files that pass for a kernel's, for use in tests.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzEncoder;
use object::elf::{SHT_NULL, SHT_PROGBITS, SHT_STRTAB, SHT_SYMTAB, Sym64};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

use super::symbols::{header, section};

pub const RELEASE: &str = "6.12.1-sample";
pub const TEXT: u64 = 0xffff_ffff_8100_0000;

/// Creates a temporary folder, and also returns its real path.
pub fn folder() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().canonicalize().unwrap();
    (folder, path)
}

pub fn put(root: &Path, file: &str, data: impl AsRef<[u8]>) -> PathBuf {
    let path = root.join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, data).unwrap();
    path
}

/// Makes a property test try the same inputs every time.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), ..Config::default() }
}

pub fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(plain, Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

pub fn image(release: &str) -> Vec<u8> {
    let mut image = vec![0; 2048];
    image[0x1f1] = 1;
    image[0x1f4] = 64;
    image[0x202..0x208].copy_from_slice(b"HdrS\x0f\x02");
    image[0x20f] = 1;
    image[0x236] = 1;
    let version = format!("{release} (a@b)");
    image[0x300..][..version.len()].copy_from_slice(version.as_bytes());
    image
}

pub fn module(release: &str, needs: &str) -> Vec<u8> {
    elf(&format!("depends={needs}\0vermagic={release} SMP \0"))
}

pub fn vmlinux(release: &str) -> Vec<u8> {
    elf(&format!("Linux version {release} (a@b)\n\0"))
}

/// Builds an ELF file in which `data` is both the `.modinfo` section and the `linux_banner` symbol.
fn elf(data: &str) -> Vec<u8> {
    let names = "\0.modinfo\0_text\0linux_banner\0";
    let name = |name| U32::new(LE, names.find(name).unwrap() as u32);
    let symbols = ["_text", "linux_banner"].map(|symbol| Sym64 {
        st_name: name(symbol),
        st_shndx: U16::new(LE, 1),
        st_value: U64::new(LE, TEXT),
        st_size: U64::new(LE, data.len() as u64),
        ..Sym64::default()
    });
    let mut file = bytes_of(&header(64, 4)).to_vec();
    let mut sections = vec![section(name(""), SHT_NULL, 0, 0)];
    let mut body = Vec::<u8>::new();
    for (title, kind, bytes) in [
        (".modinfo", SHT_PROGBITS, data.as_bytes()),
        ("", SHT_SYMTAB, bytes_of_slice(&symbols)),
        ("", SHT_STRTAB, names.as_bytes()),
    ] {
        sections.push(section(name(title), kind, 5 * 64 + body.len() as u64, bytes.len() as u64));
        body.extend_from_slice(bytes);
    }
    sections[1].sh_addr.set(LE, TEXT);
    sections[2].sh_link.set(LE, 3);
    file.extend(bytes_of_slice(&sections));
    file.extend(body);
    file
}
