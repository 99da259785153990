//! The list of an IN, arranged for lookups.

use hashbrown::HashSet;

use super::loops::{map, try_rows, zip};
use super::{Domain, Padding, text};
use crate::batch::datum::{payload, uuids};
use crate::batch::decimal::unpack;
use crate::batch::{Values, Vector};

/// Up to this many members, comparing with each is faster than hashing.
const FEW: usize = 6;
const FEW_TEXTS: usize = 12;
/// Integers that span at most this range get a table with a byte for each.
const DENSE_RANGE: u64 = 1 << 16;

pub enum Set {
    Integers(Integers),
    /// The members at their own scale.
    Decimals(Integers, u8),
    /// Each with its [`head`].
    FewTexts(Vec<(u64, Box<[u8]>)>, Padding),
    Texts(HashSet<Box<[u8]>>, Padding),
    Uuids(HashSet<i128>),
}

pub enum Integers {
    Few(Vec<i64>),
    /// The last flag is false, and stands for everything out of range.
    Dense {
        least: i64,
        flags: Vec<bool>,
    },
    Hashed(HashSet<i64>),
}

impl Integers {
    fn new(members: &[i64]) -> Self {
        let least = members.iter().copied().min().unwrap_or(0);
        let range = members.iter().map(|member| member.abs_diff(least)).max().unwrap_or(0);
        if members.len() <= FEW {
            Self::Few(members.to_vec())
        } else if range < DENSE_RANGE {
            let mut flags = vec![false; range as usize + 2];
            members.iter().for_each(|member| flags[member.abs_diff(least) as usize] = true);
            Self::Dense { least, flags }
        } else {
            Self::Hashed(hashed(members.iter().copied()))
        }
    }

    fn find(&self, lanes: &[i64]) -> Vec<i64> {
        match self {
            Self::Few(members) => members.iter().fold(vec![0; lanes.len()], |found, &member| {
                zip(lanes, &found, |lane, found| found | i64::from(lane == member))
            }),
            Self::Dense { least, flags } => {
                map(lanes, |lane| flags[(lane.wrapping_sub(*least) as usize).min(flags.len() - 1)].into())
            }
            Self::Hashed(members) => lanes.iter().map(|lane| members.contains(lane).into()).collect(),
        }
    }
}

fn hashed<T: Eq + std::hash::Hash>(members: impl ExactSizeIterator<Item = T>) -> HashSet<T> {
    let mut set = HashSet::new();
    crate::batch::host::grow(|| set.try_reserve(members.len()));
    set.extend(members);
    set
}

impl Set {
    /// Whether [`Self::new`] can succeed.
    pub fn exists_for(domain: Domain) -> bool {
        matches!(domain, Domain::Integer | Domain::Numeric | Domain::Text(_) | Domain::Uuid)
    }

    /// No member is NULL. `None` if they have no fast form.
    pub fn new(domain: Domain, members: &Vector) -> Option<Self> {
        match domain {
            Domain::Integer => Some(Self::Integers(Integers::new(members.lanes()))),
            Domain::Numeric => match unpack(members).values {
                Values::Decimals(units, scale) => Some(Self::Decimals(Integers::new(&units), scale.digits)),
                _ => None,
            },
            Domain::Text(padding) => {
                let texts = members.lanes().iter().map(|&lane| Some(padding.strip(payload(lane)?).into()));
                let texts = texts.collect::<Option<Vec<Box<[u8]>>>>()?;
                Some(match texts.len() {
                    ..=FEW_TEXTS => {
                        Self::FewTexts(texts.into_iter().map(|text| (head(&text), text)).collect(), padding)
                    }
                    _ => Self::Texts(hashed(texts.into_iter()), padding),
                })
            }
            Domain::Uuid => Some(Self::Uuids(hashed(uuids(members).into_iter()))),
            Domain::Float(..) | Domain::Moment(..) => None,
        }
    }

    /// A boolean lane for each value: whether it is a member. `None` if it gives up.
    pub fn find(&self, values: &Vector) -> Option<Vec<i64>> {
        let nulls = values.nulls.as_deref();
        match self {
            Self::Integers(members) => Some(members.find(values.lanes())),
            Self::Decimals(members, digits) => find_decimals(members, *digits, &unpack(values)),
            Self::Uuids(members) => Some(uuids(values).iter().map(|value| members.contains(value).into()).collect()),
            Self::FewTexts(members, padding) => text::map(
                values.lanes(),
                nulls,
                #[inline(always)]
                |text| is_among(text, members, *padding).into(),
            ),
            Self::Texts(members, padding) => {
                text::map(values.lanes(), nulls, |text| members.contains(padding.strip(text)).into())
            }
        }
    }
}

/// The first eight bytes, filled up with spaces. Most strings that differ do so there.
#[inline(always)]
fn head(text: &[u8]) -> u64 {
    let spaces = u64::from_le_bytes([b' '; 8]);
    match text.first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => text.iter().rfold(spaces, |head, &byte| head << 8 | u64::from(byte)),
    }
}

#[inline(always)]
fn is_among(text: &[u8], members: &[(u64, Box<[u8]>)], padding: Padding) -> bool {
    let own_head = head(text);
    for (_, member) in members.iter().filter(|(head, _)| *head == own_head) {
        let text = padding.strip(text);
        if text.len() == member.len() && (text.len() <= size_of::<u64>() || text == &**member) {
            return true;
        }
    }
    false
}

fn find_decimals(members: &Integers, digits: u8, values: &Vector) -> Option<Vec<i64>> {
    let Values::Decimals(units, scale) = &values.values else { return None };
    let Some(extra @ 1..) = scale.digits.checked_sub(digits) else {
        return Some(members.find(&values.values.narrow_at(digits)?));
    };
    let divisor = 10i64.checked_pow(extra.into())?;
    let found = members.find(&map(units, |units| units / divisor));
    try_rows(units.len(), None, |row| Some(found[row] & i64::from(units[row] % divisor == 0)))
}
