//! PostgreSQL's `List` as slices and iterators.

use pgrx::pg_sys::{self, List, ListCell, Oid};

/// # Safety
/// `list` is null, which is the empty list, or a list that outlives the result and does not change meanwhile.
unsafe fn cells<'a>(list: *const List) -> &'a [ListCell] {
    // SAFETY: the caller vouches for the list, whose `length` cells are contiguous.
    unsafe { list.as_ref().map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize)) }
}

/// # Safety
/// `list` is null or a list of pointers to `T`, and does not change while it is read.
pub unsafe fn pointers<T>(list: *const List) -> impl DoubleEndedIterator<Item = *mut T> + ExactSizeIterator + Clone {
    // SAFETY: the caller vouches for the kind of the cells.
    unsafe { cells(list).iter().map(|cell| cell.ptr_value.cast()) }
}

/// One element in constant time, which `pointers(list).nth(index)` does not take.
///
/// # Safety
/// `list` is null or a list of pointers to `T`.
pub unsafe fn pointer_at<T>(list: *const List, index: usize) -> Option<*mut T> {
    // SAFETY: the caller vouches for the kind of the cells.
    unsafe { cells(list).get(index).map(|cell| cell.ptr_value.cast()) }
}

/// # Safety
/// `list` is null or a list of OIDs, and does not change while it is read.
pub unsafe fn oids(list: *const List) -> impl ExactSizeIterator<Item = Oid> + Clone {
    // SAFETY: the caller vouches for the kind of the cells.
    unsafe { cells(list).iter().map(|cell| cell.oid_value) }
}

/// # Safety
/// `list` is null or a list of integers, and does not change while it is read.
pub unsafe fn integers(list: *const List) -> impl ExactSizeIterator<Item = i32> + Clone {
    // SAFETY: the caller vouches for the kind of the cells.
    unsafe { cells(list).iter().map(|cell| cell.int_value) }
}

/// A new list in the current memory context.
pub fn of_pointers<T>(items: impl IntoIterator<Item = *mut T>) -> *mut List {
    // SAFETY: the list is null or came from `lappend`, which does not follow the pointer.
    items.into_iter().fold(std::ptr::null_mut(), |list, item| unsafe { pg_sys::lappend(list, item.cast()) })
}

/// A new list in the current memory context.
pub fn of_oids(items: impl IntoIterator<Item = Oid>) -> *mut List {
    // SAFETY: the list is null or came from `lappend_oid`.
    items.into_iter().fold(std::ptr::null_mut(), |list, item| unsafe { pg_sys::lappend_oid(list, item) })
}

/// A new list in the current memory context.
pub fn of_integers(items: impl IntoIterator<Item = i32>) -> *mut List {
    // SAFETY: the list is null or came from `lappend_int`.
    items.into_iter().fold(std::ptr::null_mut(), |list, item| unsafe { pg_sys::lappend_int(list, item) })
}
