//! Unpacks the formats in which Linux compresses its image, its modules and its configuration.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::GzDecoder;
use lzma_rust2::{LzmaReader, XzReader};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// The most bytes that a stream may give. A kernel's image has to fit in as many.
const MAX_SIZE: usize = 1 << 30;
const MAX_DICTIONARY_KIB: u32 = 512 << 10;
const LZ4_MAGIC: [u8; 4] = [0x02, 0x21, 0x4c, 0x18];
/// The most bytes that one block of LZ4's legacy format gives.
const LZ4_BLOCK: usize = 8 << 20;

/// Unpacks the stream at the start of `data`, whose format is known by its first bytes. Whatever
/// follows the stream is ignored.
pub fn unpack(data: &[u8]) -> Result<Vec<u8>> {
    unpack_at_most(data, MAX_SIZE)
}

fn unpack_at_most(data: &[u8], limit: usize) -> Result<Vec<u8>> {
    let plain = match data {
        [0x1f, 0x8b, ..] => read(GzDecoder::new(data), limit)?,
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            read(XzReader::new_mem_limit(data, false, MAX_DICTIONARY_KIB), limit)?
        }
        [0x5d, 0, 0, ..] => {
            read(LzmaReader::new_mem_limit(data, MAX_DICTIONARY_KIB, None)?, limit)?
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => zstd(data, limit)?,
        _ if data.starts_with(&LZ4_MAGIC) => lz4(&data[LZ4_MAGIC.len()..], limit)?,
        _ => bail!("it is not compressed with gzip, xz, lzma, zstd or lz4"),
    };
    ensure!(plain.len() <= limit, "it unpacks to more than {limit} bytes");
    Ok(plain)
}

/// Reads one byte more than `limit`, if there are as many.
fn read(decoder: impl Read, limit: usize) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    decoder.take(limit as u64 + 1).read_to_end(&mut plain)?;
    Ok(plain)
}

/// Decodes one frame. The crate's reader would hold back a whole window, whatever its size.
fn zstd(mut data: &[u8], limit: usize) -> Result<Vec<u8>> {
    let mut decoder = FrameDecoder::new();
    decoder.init(&mut data)?;
    let is_whole = decoder.decode_blocks(&mut data, BlockDecodingStrategy::UptoBytes(limit + 1))?;
    ensure!(is_whole, "it unpacks to more than {limit} bytes");
    let plain = decoder.collect().unwrap_or_default();
    let stated = decoder.get_checksum_from_data();
    ensure!(stated.is_none() || stated == decoder.get_calculated_checksum(), "it is damaged");
    Ok(plain)
}

/// Decodes blocks of the legacy format, each of which follows its length. The format has no mark
/// for its end, and Linux adds four bytes after the last block.
fn lz4(mut data: &[u8], limit: usize) -> Result<Vec<u8>> {
    let (mut plain, mut buffer) = (Vec::new(), vec![0; LZ4_BLOCK]);
    while let Some((length, rest)) =
        data.split_first_chunk().filter(|(_, rest)| !rest.is_empty() && plain.len() <= limit)
    {
        let length = u32::from_le_bytes(*length) as usize;
        let (block, rest) = rest.split_at_checked(length).context("it is cut short")?;
        let size = lz4_flex::block::decompress_into(block, &mut buffer)?;
        plain.extend_from_slice(&buffer[..size]);
        data = rest;
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;
    use crate::kernel::samples::{gzip, seeded};

    const PLAIN: &[u8] = b"Linux Linux Linux Linux Linux\n";
    /// `PLAIN`, from `xz --check=crc32 --x86 --lzma2`, as Linux packs its image.
    const XZ: &[u8] = b"\
        \xfd\x37\x7a\x58\x5a\x00\x00\x01\x69\x22\xde\x36\x02\x01\x04\x00\x21\x01\x00\x00\xda\x33\
        \xad\x03\xe0\x00\x1d\x00\x0e\x5d\x00\x26\x1a\x49\xc7\x89\x55\xb5\x84\x02\x7b\xb1\xdc\x00\
        \x00\x00\x00\x00\x49\x1f\x3f\xb6\x00\x01\x26\x1e\x6c\x0b\x57\x19\x90\x42\x99\x0d\x01\x00\
        \x00\x00\x00\x01\x59\x5a";
    /// `PLAIN`, from `lzma`.
    const LZMA: &[u8] = b"\
        \x5d\x00\x00\x04\x00\xff\xff\xff\xff\xff\xff\xff\xff\x00\x26\x1a\x49\xc7\x89\x55\xb5\x84\
        \x02\x7b\xdb\x5f\x43\xff\xff\xec\x7b\x80\x00";

    fn streams() -> [Vec<u8>; 5] {
        let block = lz4_flex::block::compress(PLAIN);
        let lz4 = [&LZ4_MAGIC[..], &(block.len() as u32).to_le_bytes(), &block].concat();
        let zstd = compress_to_vec(PLAIN, CompressionLevel::Fastest);
        [gzip(PLAIN), XZ.into(), LZMA.into(), zstd, lz4]
    }

    #[test]
    fn each_format_unpacks_with_or_without_a_size_after_it() {
        for stream in streams() {
            assert_eq!(unpack(&stream).unwrap(), PLAIN);
            assert_eq!(unpack(&[&stream[..], &[30, 0, 0, 0]].concat()).unwrap(), PLAIN);
        }
    }

    #[test]
    fn a_stream_that_is_too_large_or_cut_short_is_refused() {
        for stream in streams() {
            assert!(unpack_at_most(&stream, PLAIN.len() - 1).is_err());
            assert!(unpack(&stream[..stream.len() / 2]).is_err());
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_damaged_stream_keeps_to_the_limit(format in 0..5_usize, at: usize, byte: u8) {
            let stream = &mut streams()[format];
            let at = at % stream.len();
            stream[at] = byte;
            prop_assert!(unpack_at_most(stream, 64).unwrap_or_default().len() <= 64);
        }
    }
}
