//! Counts RESP2 replies in a byte stream without keeping them, and refuses errors and misses.

use std::io;

#[derive(Default)]
pub struct ReplyCounter {
    /// A miss is cheaper than a hit, so rows that do not expect misses must not get any.
    allow_nil: bool,
    /// Elements that the current reply still lacks.
    open_elements: usize,
    /// Bytes of a bulk string still to pass over.
    skip_bytes: usize,
    /// The start of a line that the last read cut.
    pub unfinished: Vec<u8>,
}

impl ReplyCounter {
    pub fn new(allow_nil: bool) -> ReplyCounter {
        ReplyCounter { allow_nil, ..ReplyCounter::default() }
    }

    /// Returns how many replies end in `input`, which must begin with `self.unfinished`.
    pub fn count(&mut self, mut input: &[u8]) -> io::Result<usize> {
        let mut replies = 0;
        loop {
            if self.skip_bytes == 0 {
                let Some(end) = input.iter().position(|byte| *byte == b'\n') else { break };
                self.start_element(&input[..end])?;
                input = &input[end + 1..];
            }
            let skipped = self.skip_bytes.min(input.len());
            (input, self.skip_bytes) = (&input[skipped..], self.skip_bytes - skipped);
            if self.skip_bytes > 0 {
                break;
            }
            self.open_elements -= 1;
            replies += usize::from(self.open_elements == 0);
        }
        self.unfinished.clear();
        self.unfinished.extend_from_slice(input);
        Ok(replies)
    }

    fn start_element(&mut self, line: &[u8]) -> io::Result<()> {
        let number = |digits: &[u8]| digits.iter().fold(0, |sum, d| sum * 10 + usize::from(d & 15));
        self.open_elements = self.open_elements.max(1);
        match line {
            [b'$', b'0'..=b'9', ..] => self.skip_bytes = number(&line[1..line.len() - 1]) + 2,
            [b'*', b'0'..=b'9', ..] => self.open_elements += number(&line[1..line.len() - 1]),
            [b'+' | b':', ..] => {}
            [b'$' | b'*', b'-', ..] if self.allow_nil => {}
            _ => {
                let reply = String::from_utf8_lossy(line);
                return Err(io::Error::other(format!("unexpected reply {}", reply.trim_end())));
            }
        }
        Ok(())
    }
}
