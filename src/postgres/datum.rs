//! PostgreSQL's datums as the lanes of vectors.

use pgrx::pg_sys::{self, Datum, Oid};

use super::node::Ptr;
use crate::batch::datum::{any_toasted, is_indirect, is_toasted};
use crate::batch::{Arena, Layout, Values, Vector};

/// How the datums of one type become lanes. A domain is treated as its base type.
#[derive(Clone, Copy)]
pub struct Intake {
    pub layout: Layout,
    length: i16,
}

impl Intake {
    pub fn of(type_oid: Oid) -> Self {
        let (mut length, mut by_value) = (0, false);
        // SAFETY: both outputs are valid; an unknown type is an error.
        unsafe { pg_sys::get_typlenbyval(type_oid, &mut length, &mut by_value) };
        let layout = match length {
            _ if by_value => Layout::ByValue,
            -1 if super::lookup::base_type(type_oid) == pg_sys::NUMERICOID => Layout::Numeric,
            -1 => Layout::Varlena,
            -2 => Layout::CString,
            _ => Layout::Fixed(length as usize),
        };
        Self { layout, length }
    }

    /// A datum that is not NULL, copied so that it depends on no memory but the arena's.
    #[inline]
    pub fn keep(self, datum: Datum, arena: &mut Arena) -> i64 {
        let lane = lane_of(datum);
        match self.layout {
            Layout::ByValue => sign_extended(lane, self.length),
            Layout::Varlena | Layout::Numeric if is_indirect(lane) => detoast(lane, arena),
            layout => layout.copy(lane, arena),
        }
    }
}

pub fn layout_of(type_oid: Oid) -> Layout {
    Intake::of(type_oid).layout
}

/// PostgreSQL ignores a datum's bits beyond its type's length, and some functions, such as `hashtext`, leave them zero
/// in a negative `integer`. Kernels read all 64.
#[inline]
fn sign_extended(lane: i64, length: i16) -> i64 {
    let unused_bits = i64::BITS - 8 * length as u32;
    lane << unused_bits >> unused_bits
}

#[inline]
fn lane_of(datum: Datum) -> i64 {
    datum.value() as i64
}

#[inline]
pub fn datum_of(lane: i64) -> Datum {
    Datum::from(lane as usize)
}

impl Ptr<pg_sys::Const> {
    /// `None` for NULL. A value passed by reference lives as long as the constant.
    pub fn lane(self) -> Option<i64> {
        let lane = (!self.constisnull).then(|| lane_of(self.constvalue))?;
        Some(if self.constbyval { sign_extended(lane, self.constlen as i16) } else { lane })
    }
}

/// A plain copy of a varlena that is compressed, external or indirect.
#[cold]
fn detoast(lane: i64, arena: &mut Arena) -> i64 {
    // SAFETY: a live varlena in one of those forms, for which the result is newly allocated.
    unsafe {
        let plain = pg_sys::detoast_attr(lane as *mut _);
        let copy = Layout::Varlena.copy(plain as i64, arena);
        pg_sys::pfree(plain.cast());
        copy
    }
}

/// A vector of varlenas, none of which is toasted.
pub fn detoasted(vector: &Vector, arena: &mut Arena) -> Vector {
    if !any_toasted(vector) {
        return vector.clone();
    }
    let lanes = vector.lanes();
    let toasted = |row: usize| !vector.is_null(row) && is_toasted(lanes[row]);
    let plain = (0..lanes.len()).map(|row| if toasted(row) { detoast(lanes[row], arena) } else { lanes[row] });
    Vector { values: Values::Datums(plain.collect()), nulls: vector.nulls.clone() }
}

/// The elements of an array datum, which live in `arena`.
pub fn array_elements(array: i64, arena: &mut Arena) -> Vector {
    let (mut length, mut by_value, mut alignment) = (0, false, 0);
    let (mut datums, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
    // SAFETY: a live array. PostgreSQL allocates `count` datums and flags, which point into the plain array.
    unsafe {
        let plain = pg_sys::pg_detoast_datum_copy(array as *mut _);
        let copy = Layout::Varlena.copy(plain as i64, arena) as *mut pg_sys::ArrayType;
        let element = (*copy).elemtype;
        pg_sys::get_typlenbyvalalign(element, &mut length, &mut by_value, &mut alignment);
        pg_sys::deconstruct_array(
            copy,
            element,
            length.into(),
            by_value,
            alignment,
            &mut datums,
            &mut nulls,
            &mut count,
        );
        let lanes = std::slice::from_raw_parts(datums, count as usize).iter().map(|&datum| lane_of(datum)).collect();
        let elements = Vector::datums(lanes, Some(std::slice::from_raw_parts(nulls, count as usize).to_vec()));
        [plain.cast(), datums.cast(), nulls.cast()].into_iter().for_each(|memory| pg_sys::pfree(memory));
        elements
    }
}

/// An array of values that are not NULL, which lives in `arena`.
pub fn array_of(mut values: Vec<Datum>, element: Oid, arena: &mut Arena) -> Datum {
    let (mut length, mut by_value, mut alignment, count) = (0, false, 0, values.len() as i32);
    // SAFETY: live values of that type, which are copied.
    unsafe {
        pg_sys::get_typlenbyvalalign(element, &mut length, &mut by_value, &mut alignment);
        let array = pg_sys::construct_array(values.as_mut_ptr(), count, element, length.into(), by_value, alignment);
        let copy = Layout::Varlena.copy(array as i64, arena);
        pg_sys::pfree(array.cast());
        datum_of(copy)
    }
}

/// Whether values of a type can run to many kilobytes. NUMERIC is left out, as vectors hold it in other forms too.
pub fn may_be_large(ty: crate::optimizer::ir::Type) -> bool {
    let base = super::lookup::base_type(ty.oid.into());
    let is_short_text = [pg_sys::BPCHAROID, pg_sys::VARCHAROID].contains(&base) && (0..2000).contains(&ty.typmod);
    layout_of(base) == Layout::Varlena && base != pg_sys::NUMERICOID && !is_short_text
}

/// The bytes that a toasted varlena has once it is fetched and decompressed.
pub fn expanded_size(lane: i64) -> usize {
    // SAFETY: reads only the header of a valid varlena.
    unsafe { pg_sys::toast_raw_datum_size(datum_of(lane)) }
}
