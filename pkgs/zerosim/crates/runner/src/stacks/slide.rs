//! Finds how far KASLR has moved a kernel, with no help from it.
//!
//! A kernel can be in only 512 places, and it is in the one where its banner is. That also shows
//! that the file is of the build which runs.

use std::ops::Range;

use super::memory::Memory;
use crate::kernel::executable::Executable;

/// Where a kernel's image can be.
pub const IMAGE_AREA: Range<u64> = 0xffff_ffff_8000_0000..0xffff_ffff_c000_0000;
pub const ALIGNMENT: usize = 2 << 20;

/// Returns what has been added to the executable's addresses. `text` is where the target has said
/// that `_text` is, and `ip` is where a vCPU is.
pub fn find(
    memory: &mut dyn Memory,
    executable: &Executable,
    text: Option<u64>,
    ip: u64,
) -> Option<u64> {
    let banners = executable.banners();
    // Tells whether the banners are at `place`, or `None` if nothing can be read there.
    let mut fits = |place: u64| {
        banners.iter().try_fold(true, |so_far, &(address, banner)| {
            let address = address.wrapping_sub(executable.text).wrapping_add(place);
            Some(so_far && memory.bytes(address, banner.len())? == banner)
        })
    };
    let place = match text {
        // With page-table isolation, a vCPU that runs a process cannot see the banners.
        Some(text) => (fits(text) != Some(false)).then_some(text),
        None if banners.is_empty() => None,
        None => {
            let mut places: Vec<_> = IMAGE_AREA.step_by(ALIGNMENT).collect();
            // The vCPU is most likely in the kernel's code, and so not far above its start.
            places.sort_by_key(|&place| ip.wrapping_sub(place));
            places.into_iter().find(|&place| fits(place) == Some(true))
        }
    };
    Some(place?.wrapping_sub(executable.text))
}
