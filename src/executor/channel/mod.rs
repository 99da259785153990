//! What a join's build side tells the scans on its probe side, within one process.
//!
//! A channel is either not finished, and then its scans read everything, or holds what the whole build side allows.

mod filter;
mod keys;
mod leaves;

use std::any::Any;
use std::rc::Rc;

use pgrx::pg_sys::Datum;

pub use self::filter::{FilterChannel, FilterPublisher, filters};
pub use self::keys::{KeyCollector, KeyList};
pub use self::leaves::LeafChannel;
use super::node::Node;
use super::spec::ChannelId;
use crate::postgres::owned::give_to_context;

/// The channel in a parameter slot, made by whichever of its two ends begins first.
fn open<T: Default + 'static>(node: Node, id: ChannelId) -> Rc<T> {
    open_with(node, id, T::default)
}

pub fn open_with<T: 'static>(node: Node, id: ChannelId, make: impl FnOnce() -> T) -> Rc<T> {
    let estate = node.estate();
    // SAFETY: the plan reserves the slot, which starts as zero, and only this function uses it.
    unsafe {
        let slots = (*estate.es_plannedstmt).paramExecTypes.as_ref().map_or(0, |types| types.length);
        assert!((0..slots).contains(&id), "a channel is one of the plan's parameter slots");
        let slot = &mut (*estate.es_param_exec_vals.add(id as usize)).value;
        if slot.is_null() {
            let channel: Rc<dyn Any> = Rc::new(make());
            *slot = Datum::from(give_to_context(estate.es_query_cxt, channel).as_ptr());
        }
        Rc::clone(&*slot.cast_mut_ptr::<Rc<dyn Any>>()).downcast().expect("both ends agree on a channel's kind")
    }
}
