//! LIKE with a constant pattern.

use memchr::memmem::Finder;

use super::Encoding;

#[derive(Debug)]
enum Piece {
    Literal(Vec<u8>),
    AnyCharacter,
}

/// The part of a pattern before, between or after its `%` signs.
#[derive(Debug, Default)]
struct Segment {
    pieces: Vec<Piece>,
    /// Finds the first piece, if that is a literal.
    finder: Option<Box<Finder<'static>>>,
}

#[derive(Debug)]
pub struct Pattern {
    first: Segment,
    /// Each of these follows a `%`.
    rest: Vec<Segment>,
    encoding: Encoding,
}

impl Pattern {
    /// `None` if the pattern ends with its escape character, which is an error for some strings.
    pub fn parse(pattern: &[u8], encoding: Encoding) -> Option<Self> {
        let mut segments = vec![Segment::default()];
        let mut bytes = pattern.iter().copied();
        while let Some(byte) = bytes.next() {
            let pieces = &mut segments.last_mut()?.pieces;
            match byte {
                b'%' => segments.push(Segment::default()),
                b'_' => pieces.push(Piece::AnyCharacter),
                _ => {
                    let byte = if byte == b'\\' { bytes.next()? } else { byte };
                    match pieces.last_mut() {
                        Some(Piece::Literal(literal)) => literal.push(byte),
                        _ => pieces.push(Piece::Literal(vec![byte])),
                    }
                }
            }
        }
        let first = segments.remove(0);
        for segment in &mut segments {
            if let Some(Piece::Literal(literal)) = segment.pieces.first() {
                segment.finder = Some(Box::new(Finder::new(literal).into_owned()));
            }
        }
        Some(Self { first, rest: segments, encoding })
    }

    #[inline]
    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(text) = self.strip(&self.first, text) else { return false };
        let Some((last, middle)) = self.rest.split_last() else { return text.is_empty() };
        // Taking each segment at its first occurrence leaves the most text for the others.
        let text = middle.iter().try_fold(text, |text, segment| self.search(segment, text, |_| true));
        text.is_some_and(|text| match last.pieces.as_slice() {
            [] => true,
            [Piece::Literal(suffix)] => text.ends_with(suffix),
            _ => self.search(last, text, <[u8]>::is_empty).is_some(),
        })
    }

    /// What follows the segment, if the text starts with it.
    #[inline]
    fn strip<'a>(&self, segment: &Segment, text: &'a [u8]) -> Option<&'a [u8]> {
        segment.pieces.iter().try_fold(text, |text, piece| match piece {
            Piece::Literal(literal) if text.first() == literal.first() => text.strip_prefix(literal.as_slice()),
            Piece::Literal(_) => None,
            Piece::AnyCharacter => self.skip_character(text),
        })
    }

    fn skip_character<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        (!text.is_empty()).then(|| &text[self.encoding.offset(text, 1)..])
    }

    /// What follows the first occurrence of the segment that leaves an acceptable rest.
    #[inline]
    fn search<'a>(&self, segment: &Segment, mut text: &'a [u8], accept: impl Fn(&[u8]) -> bool) -> Option<&'a [u8]> {
        loop {
            if let Some(finder) = &segment.finder {
                text = &text[finder.find(text)?..];
            }
            match self.strip(segment, text) {
                Some(rest) if accept(rest) => return Some(rest),
                _ => text = self.skip_character(text)?,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn like(text: &str, pattern: &str) -> bool {
        Pattern::parse(pattern.as_bytes(), Encoding::Utf8).unwrap().matches(text.as_bytes())
    }

    #[test]
    fn segments_do_not_overlap() {
        assert!(like("abab", "ab%ab"));
        assert!(!like("aba", "ab%ba"));
        assert!(like("aXbaYc", "%a_c"));
    }

    #[test]
    fn an_underscore_takes_a_whole_character() {
        assert!(like("é", "_"));
        assert!(!like("é", "%__"));
    }

    #[test]
    fn escapes_make_wildcards_literal() {
        assert!(like("5%", r"5\%"));
        assert!(!like("55", r"5\%"));
        assert!(Pattern::parse(br"5\", Encoding::Utf8).is_none());
    }
}
