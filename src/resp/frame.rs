//! Parsing another server's RESP2 replies.

use crate::util::number::parse_i64;

const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    Status(Vec<u8>),
    Error(Vec<u8>),
    Integer(i64),
    Bulk(Vec<u8>),
    Array(Vec<Frame>),
    Null,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("malformed reply")]
pub struct MalformedFrame;

impl Frame {
    /// The frame at the start of `input` and its length, or `None` until all of it has come.
    pub fn parse(input: &[u8]) -> Result<Option<(Frame, usize)>, MalformedFrame> {
        let mut rest = input;
        Ok(take(&mut rest, 0)?.map(|frame| (frame, input.len() - rest.len())))
    }
}

fn take(input: &mut &[u8], depth: usize) -> Result<Option<Frame>, MalformedFrame> {
    let Some(end) = memchr::memmem::find(input, b"\r\n") else { return Ok(None) };
    let (&prefix, line) = input[..end].split_first().ok_or(MalformedFrame)?;
    *input = &input[end + 2..];
    Ok(Some(match (prefix, parse_i64(line)) {
        (b'+', _) => Frame::Status(line.to_vec()),
        (b'-', _) => Frame::Error(line.to_vec()),
        (b':', Some(value)) => Frame::Integer(value),
        (b'$' | b'*', Some(-1)) => Frame::Null,
        (b'$', Some(len @ 0..)) => {
            let Some(bulk) = input.split_off(..len as usize + 2) else { return Ok(None) };
            Frame::Bulk(bulk[..len as usize].to_vec())
        }
        (b'*', Some(len @ 0..)) if depth < MAX_DEPTH => {
            let mut items = Vec::new();
            for _ in 0..len {
                let Some(item) = take(input, depth + 1)? else { return Ok(None) };
                items.push(item);
            }
            Frame::Array(items)
        }
        _ => return Err(MalformedFrame),
    }))
}
