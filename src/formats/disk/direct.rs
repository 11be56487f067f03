//! Writes a large file with direct I/O, so that a save does not evict useful pages from the page
//! cache.
//!
//! This is the only module that uses glommio. Its executor runs on the calling thread, for the
//! duration of each write.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use glommio_ng::io::{DmaBuffer, DmaFile, OpenOptions};
use glommio_ng::{LocalExecutor, LocalExecutorBuilder};

use super::File;
use crate::util::allocator::Exemption;

const BLOCK_BYTES: usize = 1 << 20;
/// The largest common sector size. A stacked file system hides its device's from glommio.
const MIN_ALIGNMENT_BYTES: usize = 4096;

pub struct Writer {
    block: DmaBuffer,
    filled: usize,
    offset: u64,
    file: DmaFile,
    /// The same file without direct I/O, and whether direct I/O has been refused.
    buffered_file: Arc<dyn File>,
    is_buffered: bool,
    // Declared last, because the fields above return their resources to it when they are dropped.
    executor: LocalExecutor,
    _exemption: Exemption,
}

impl Writer {
    /// Opens an existing file. Fails where io_uring, locked memory or direct I/O is refused.
    pub fn open(path: &Path, buffered_file: Arc<dyn File>) -> io::Result<Writer> {
        // The executor's two blocks, plus its other allocations.
        let _exemption = Exemption::of(3 * BLOCK_BYTES);
        let executor = LocalExecutorBuilder::default().io_memory(2 * BLOCK_BYTES).make()?;
        // glommio panics if the file is unlinked while it is being opened, as a cancelled save's
        // is. This path cannot be.
        let held = std::fs::File::open(path)?;
        let path = format!("/proc/self/fd/{}", held.as_raw_fd());
        let file = executor.run(OpenOptions::new().write(true).dma_open(path))?;
        Ok(Writer {
            block: file.alloc_dma_buffer(BLOCK_BYTES),
            filled: 0,
            offset: 0,
            file,
            buffered_file,
            is_buffered: false,
            executor,
            _exemption,
        })
    }

    /// Writes the block, padded to the device's alignment.
    fn write_block(&mut self) -> io::Result<()> {
        let mut block = std::mem::replace(&mut self.block, self.file.alloc_dma_buffer(BLOCK_BYTES));
        let padded =
            self.file.align_up(self.filled.next_multiple_of(MIN_ALIGNMENT_BYTES) as u64) as usize;
        block.as_bytes_mut()[self.filled..padded].fill(0);
        block.trim_to_size(padded);
        let block = Rc::new(block);
        if !self.is_buffered {
            let result = self.executor.run(self.file.write_rc_at(Rc::clone(&block), self.offset));
            // A file system can accept O_DIRECT at `open` and then refuse the writes. If the cause
            // is another one, the buffered write reports it.
            self.is_buffered = !result.is_ok_and(|written| written == padded);
        }
        if self.is_buffered {
            self.buffered_file.write_at(&block.as_bytes()[..self.filled], self.offset)?;
        }
        self.offset += std::mem::take(&mut self.filled) as u64;
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.filled > 0 {
            self.write_block()?;
        }
        let Writer { block, file, executor, offset, .. } = self;
        drop(block);
        executor.run(async {
            file.truncate(offset).await?;
            Ok(file.close().await?)
        })
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filled == BLOCK_BYTES {
            self.write_block()?;
        }
        let len = (&mut self.block.as_bytes_mut()[self.filled..]).write(bytes)?;
        self.filled += len;
        Ok(len)
    }

    /// Does nothing: only the last block may be partial.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
