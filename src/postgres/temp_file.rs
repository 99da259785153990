//! PostgreSQL's temporary files, which obey `temp_file_limit` and are removed after an error.

use std::ffi::CString;

use pgrx::pg_sys::{self, BufFile, FileSet};

use super::node::Ptr;

const SEEK_SET: i32 = 0;
const READ_ONLY: i32 = 0;

/// Close it unless there was an error.
pub struct TempFile {
    file: *mut BufFile,
    length: u64,
}

fn terminated(name: &str) -> CString {
    CString::new(name).expect("a file name holds no zero byte")
}

impl TempFile {
    pub fn private() -> Self {
        // SAFETY: no precondition.
        Self { file: unsafe { pg_sys::BufFileCreateTemp(false) }, length: 0 }
    }

    /// A file that other processes may open once it is closed.
    pub fn create_in(set: Ptr<FileSet>, name: &str) -> Self {
        // SAFETY: an initialized set, and the name is copied.
        Self { file: unsafe { pg_sys::BufFileCreateFileSet(set.raw(), terminated(name).as_ptr()) }, length: 0 }
    }

    pub fn open_in(set: Ptr<FileSet>, name: &str) -> Self {
        // SAFETY: an initialized set, and the name is copied.
        let file = unsafe { pg_sys::BufFileOpenFileSet(set.raw(), terminated(name).as_ptr(), READ_ONLY, false) };
        Self { file, length: 0 }
    }

    /// Returns the offset of the bytes.
    pub fn append(&mut self, bytes: &[u8]) -> u64 {
        self.seek(self.length);
        // SAFETY: an open file and a readable buffer.
        unsafe { pg_sys::BufFileWrite(self.file, bytes.as_ptr().cast_mut().cast(), bytes.len()) };
        self.length += bytes.len() as u64;
        self.length - bytes.len() as u64
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) {
        self.seek(offset);
        // SAFETY: an open file.
        unsafe { super::version::read_exactly(self.file, bytes) };
    }

    /// Costs nothing within the file's buffer.
    fn seek(&self, offset: u64) {
        // SAFETY: an open file.
        let failed = unsafe { pg_sys::BufFileSeek(self.file, 0, offset as _, SEEK_SET) } != 0;
        assert!(!failed, "could not seek in a temporary file");
    }

    pub fn close(self) {
        // SAFETY: an open file, which this handle alone refers to.
        unsafe { pg_sys::BufFileClose(self.file) }
    }
}
