//! Memory for values passed by reference, which never moves and is freed all at once.

const FIRST_CHUNK_WORDS: usize = 128;
const LARGEST_CHUNK_WORDS: usize = 8192;
/// Beyond the usual largest, for an arena that holds many times as much: one huge page.
const HUGE_CHUNK_WORDS: usize = 1 << 18;

#[derive(Debug, Default)]
pub struct Arena {
    /// The last one is being filled. None grows beyond its capacity, so none moves.
    chunks: Vec<Vec<u64>>,
    memory: usize,
}

impl Arena {
    /// Zeroed bytes, aligned for any datum. Their address is valid until the arena is reset or dropped.
    #[inline]
    pub fn allocate(&mut self, bytes: usize) -> &mut [u8] {
        let words = bytes.div_ceil(8);
        if self.chunks.last().is_none_or(|chunk| chunk.capacity() - chunk.len() < words) {
            self.add_chunk(words);
        }
        let chunk = self.chunks.last_mut().expect("a chunk with room");
        let start = chunk.len();
        chunk.resize(start + words, 0);
        &mut bytemuck::cast_slice_mut(&mut chunk[start..])[..bytes]
    }

    #[cold]
    fn add_chunk(&mut self, words: usize) {
        let usual = match self.memory / 8 {
            held if held >= 8 * HUGE_CHUNK_WORDS => HUGE_CHUNK_WORDS,
            held => held.clamp(FIRST_CHUNK_WORDS, LARGEST_CHUNK_WORDS),
        };
        let mut chunk = Vec::new();
        super::reserve(&mut chunk, words.max(usual));
        self.memory += chunk.capacity() * 8;
        self.chunks.push(chunk);
    }

    /// The address of a copy.
    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) -> i64 {
        let copy = self.allocate(bytes.len());
        copy.copy_from_slice(bytes);
        copy.as_ptr() as i64
    }

    /// Frees every value, and keeps one chunk for the next ones.
    #[inline]
    pub fn reset(&mut self) {
        match self.chunks.as_mut_slice() {
            [] => {}
            [only] if only.capacity() <= LARGEST_CHUNK_WORDS => only.clear(),
            _ => self.free_chunks(),
        }
    }

    fn free_chunks(&mut self) {
        let kept = self.chunks.pop().filter(|chunk| chunk.capacity() <= LARGEST_CHUNK_WORDS);
        self.chunks.clear();
        self.memory = 0;
        if let Some(mut chunk) = kept {
            chunk.clear();
            self.memory = chunk.capacity() * 8;
            self.chunks.push(chunk);
        }
    }

    pub fn memory(&self) -> usize {
        self.memory
    }
}
