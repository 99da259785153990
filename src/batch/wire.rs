//! Batches as bytes, for temporary files and shared memory.

use bytemuck::{NoUninit, Pod};

use super::kernels::vectorized;
use super::{Arena, Batch, Layout, Scale, Shared, Values, Vector, reserve, resize};

const DATUMS: u8 = 0;
const DECIMALS: u8 = 1;
const WIDE: u8 = 2;

/// Appends the batch, with every value that it points to. [`read`] finds its end by itself.
pub fn write(batch: &Batch, layouts: &[Layout], out: &mut Vec<u8>) {
    put(&[batch.rows as u32], out);
    for (vector, &layout) in batch.columns.iter().zip(layouts) {
        write_vector(vector, layout, out);
    }
}

/// Takes one batch off the front of `bytes`, which need no alignment. Its pointers lead into `arena`.
pub fn read(bytes: &mut &[u8], layouts: &[Layout], arena: &mut Arena) -> Batch {
    let rows = get_one::<u32>(bytes) as usize;
    Batch { rows, columns: layouts.iter().map(|&layout| read_vector(bytes, rows, layout, arena)).collect() }
}

fn write_vector(vector: &Vector, layout: Layout, out: &mut Vec<u8>) {
    let scale = vector.values.scale();
    let display = scale.and_then(|scale| scale.display.as_deref());
    let form = match vector.values {
        Values::Datums(_) => DATUMS,
        Values::Decimals(..) => DECIMALS,
        Values::Wide(..) => WIDE,
    };
    let digits = scale.map_or(0, |scale| scale.digits);
    put(&[form, digits, vector.is_empty().into(), vector.nulls.is_some().into(), display.is_some().into()], out);
    put(vector.nulls.as_deref().unwrap_or_default(), out);
    put(display.unwrap_or_default(), out);
    match &vector.values {
        Values::Datums(lanes) if layout != Layout::ByValue => write_images(lanes, vector, layout, out),
        Values::Datums(lanes) | Values::Decimals(lanes, _) => put_lanes(lanes, out),
        Values::Wide(lanes, _) => put(lanes, out),
    }
}

/// Writes each value's offset and their total size, then the values, each padded to stay aligned.
fn write_images(lanes: &[i64], vector: &Vector, layout: Layout, out: &mut Vec<u8>) {
    let images =
        lanes.iter().enumerate().map(|(row, &lane)| if vector.is_null(row) { &[] } else { layout.image(lane) });
    let (mut offsets, mut size) = (Vec::with_capacity(lanes.len()), 0);
    for image in images.clone() {
        offsets.push(size as i64);
        size += image.len().next_multiple_of(8);
    }
    put_lanes(&offsets, out);
    put(&[size], out);
    reserve(out, size);
    let mut start = out.len();
    out.resize(start + size, 0);
    for image in images {
        out[start..start + image.len()].copy_from_slice(image);
        start += image.len().next_multiple_of(8);
    }
}

fn read_vector(bytes: &mut &[u8], rows: usize, layout: Layout, arena: &mut Arena) -> Vector {
    let [form, digits, is_empty, has_nulls, has_display] = get_one::<[u8; 5]>(bytes);
    let rows = if is_empty == 1 { 0 } else { rows };
    let nulls = (has_nulls == 1).then(|| split_off(bytes, rows).iter().map(|&null| null == 1).collect());
    let scale = Scale { digits, display: (has_display == 1).then(|| get(bytes, rows)) };
    let values = match form {
        DATUMS if layout != Layout::ByValue => {
            let offsets = get_lanes(bytes, rows);
            let size = get_one(bytes);
            let base = arena.copy(split_off(bytes, size));
            Values::Datums(offsets.iter().map(|offset| base + offset).collect())
        }
        DATUMS => Values::Datums(get_lanes(bytes, rows)),
        DECIMALS => Values::Decimals(get_lanes(bytes, rows), scale),
        _ => Values::Wide(get(bytes, rows), scale),
    };
    Vector { values, nulls }
}

/// Writes the least lane, and the distance of each from it in as few bytes as hold them all.
fn put_lanes(lanes: &[i64], out: &mut Vec<u8>) {
    #[inline(always)]
    fn put_as<const WIDTH: usize>(lanes: &[i64], least: i64, out: &mut Vec<u8>) {
        put(&[WIDTH as u8], out);
        let start = out.len();
        resize(out, start + lanes.len() * WIDTH, 0);
        for (bytes, lane) in out[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(lanes) {
            bytes.copy_from_slice(&lane.wrapping_sub(least).to_le_bytes()[..WIDTH]);
        }
    }
    vectorized(
        #[inline(always)]
        || {
            let widen = |(least, greatest): (i64, i64), &lane: &i64| (least.min(lane), greatest.max(lane));
            let (least, greatest) = lanes.iter().fold((i64::MAX, i64::MIN), widen);
            put(&[least], out);
            match greatest.abs_diff(least) {
                ..=0xFFFF => put_as::<2>(lanes, least, out),
                0x1_0000..=0xFFFF_FFFF => put_as::<4>(lanes, least, out),
                _ => put_as::<8>(lanes, least, out),
            }
        },
    );
}

fn get_lanes(bytes: &mut &[u8], count: usize) -> Shared<i64> {
    let (least, width) = (get_one::<i64>(bytes), get_one::<u8>(bytes));
    let distances = split_off(bytes, count * usize::from(width));
    match width {
        2 => distances.as_chunks().0.iter().map(|&bytes| least + i64::from(u16::from_le_bytes(bytes))).collect(),
        4 => distances.as_chunks().0.iter().map(|&bytes| least + i64::from(u32::from_le_bytes(bytes))).collect(),
        _ => distances.as_chunks().0.iter().map(|&bytes| least.wrapping_add(i64::from_le_bytes(bytes))).collect(),
    }
}

#[inline]
fn put<T: NoUninit>(items: &[T], out: &mut Vec<u8>) {
    reserve(out, size_of_val(items));
    out.extend_from_slice(bytemuck::cast_slice(items));
}

fn split_off<'a>(bytes: &mut &'a [u8], len: usize) -> &'a [u8] {
    bytes.split_off(..len).expect("a serialized batch is whole")
}

fn get_one<T: Pod>(bytes: &mut &[u8]) -> T {
    bytemuck::pod_read_unaligned(split_off(bytes, size_of::<T>()))
}

fn get<T: Pod>(bytes: &mut &[u8], count: usize) -> Shared<T> {
    split_off(bytes, count * size_of::<T>()).chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_of_any_range_come_back() {
        for (least, span) in
            [(-5, 0), (i64::MAX - 0xFFFF, 0xFFFF), (-1, 0x1_0000), (7, 0xFFFF_FFFF), (0, 1 << 32), (i64::MIN, -1)]
        {
            let (lanes, mut bytes) = ([least.wrapping_add(span), least], Vec::new());
            put_lanes(&lanes, &mut bytes);
            assert_eq!(*get_lanes(&mut &bytes[..], 2), lanes);
        }
    }
}
