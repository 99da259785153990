//! How PostgreSQL lays out a value on a little-endian machine.
//!
//! A `lane` given to these functions is a live, non-NULL datum of the layout in question, as
//! [`Values::Datums`] describes. The slices they return live as long as that datum.

use std::ffi::CStr;

use super::{Arena, Values, Vector};

const _: () = assert!(cfg!(target_endian = "little") && size_of::<usize>() == 8);

const LONG_HEADER: usize = 4;
/// The first byte of a pointer to a value kept elsewhere. A tag follows it.
const EXTERNAL: u8 = 1;
const ON_DISK_TAG: u8 = 18;
const ON_DISK_POINTER_BYTES: usize = 18;

/// What copying a value needs to know of its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    ByValue,
    Fixed(usize),
    Varlena,
    /// A varlena that may also come as a scaled integer.
    Numeric,
    CString,
}

impl Layout {
    /// All bytes of a value passed by reference, with its header.
    #[inline]
    pub fn image<'a>(self, lane: i64) -> &'a [u8] {
        match self {
            Self::ByValue => &[],
            Self::Fixed(len) => bytes(lane, len),
            Self::Varlena | Self::Numeric => bytes(lane, varlena_size(lane)),
            // SAFETY: the module's contract.
            Self::CString => unsafe { CStr::from_ptr(lane as *const _) }.to_bytes_with_nul(),
        }
    }

    /// The same value, living in `arena` if it is passed by reference.
    #[inline]
    pub fn copy(self, lane: i64, arena: &mut Arena) -> i64 {
        if self == Self::ByValue { lane } else { arena.copy(self.image(lane)) }
    }
}

#[inline]
fn bytes<'a>(address: i64, len: usize) -> &'a [u8] {
    // SAFETY: the module's contract; callers ask only for bytes that the value's header vouches for.
    unsafe { std::slice::from_raw_parts(address as *const u8, len) }
}

#[inline]
fn varlena_size(lane: i64) -> usize {
    match bytes(lane, 1)[0] {
        EXTERNAL => ON_DISK_POINTER_BYTES,
        first if first & 1 == 1 => usize::from(first >> 1),
        _ => long_size(lane),
    }
}

#[inline]
fn long_size(lane: i64) -> usize {
    bytemuck::pod_read_unaligned::<u32>(bytes(lane, LONG_HEADER)) as usize >> 2
}

/// Whether a varlena is compressed or kept elsewhere.
#[inline]
pub fn is_toasted(lane: i64) -> bool {
    let first = bytes(lane, 1)[0];
    (first == EXTERNAL) | (first & 3 == 2)
}

/// The same, for any value in a vector of varlenas.
pub fn any_toasted(vector: &Vector) -> bool {
    let (Values::Datums(lanes), None) = (&vector.values, vector.dictionary()) else { return false };
    let nulls = vector.nulls.as_deref();
    lanes.iter().enumerate().any(|(row, &lane)| !nulls.is_some_and(|nulls| nulls[row]) && is_toasted(lane))
}

/// Whether a varlena points to other memory, and so must be flattened before it enters a vector.
#[inline]
pub fn is_indirect(lane: i64) -> bool {
    bytes(lane, 1)[0] == EXTERNAL && bytes(lane, 2)[1] != ON_DISK_TAG
}

/// A varlena's bytes without its header, unless it is toasted.
#[inline]
pub fn payload<'a>(lane: i64) -> Option<&'a [u8]> {
    let first = bytes(lane, 1)[0];
    if first & 1 == 1 {
        (first != EXTERNAL).then(|| bytes(lane + 1, usize::from(first >> 1) - 1))
    } else {
        (first & 2 == 0).then(|| bytes(lane + LONG_HEADER as i64, long_size(lane) - LONG_HEADER))
    }
}

/// A new varlena, and its zeroed payload to fill.
#[inline]
pub fn new_varlena(len: usize, arena: &mut Arena) -> (i64, &mut [u8]) {
    let image = arena.allocate(LONG_HEADER + len);
    let lane = image.as_ptr() as i64;
    let (header, payload) = image.split_at_mut(LONG_HEADER);
    header.copy_from_slice(&(((LONG_HEADER + len) as u32) << 2).to_le_bytes());
    (lane, payload)
}

/// A new varlena that holds `content`.
#[inline]
pub fn varlena_of(content: &[u8], arena: &mut Arena) -> i64 {
    let (lane, payload) = new_varlena(content.len(), arena);
    payload.copy_from_slice(content);
    lane
}

/// Each value as an integer that orders as `uuid` does. That of a NULL is zero.
pub fn uuids(vector: &Vector) -> Vec<i128> {
    let read = |lane| i128::from_be_bytes(bytemuck::pod_read_unaligned(bytes(lane, 16))) ^ i128::MIN;
    let mut values = Vec::new();
    super::reserve(&mut values, vector.len());
    values
        .extend(vector.lanes().iter().enumerate().map(|(row, &lane)| if vector.is_null(row) { 0 } else { read(lane) }));
    values
}

/// A `char(n)` value without the padding that its comparisons ignore.
#[inline]
pub fn unpadded(mut text: &[u8]) -> &[u8] {
    while let Some((rest, &last)) = text.split_last_chunk() {
        let others = u64::from_le_bytes(last) ^ u64::from_le_bytes([b' '; 8]);
        if others != 0 {
            return &text[..text.len() - others.leading_zeros() as usize / 8];
        }
        text = rest;
    }
    while let [rest @ .., b' '] = text {
        text = rest;
    }
    text
}
