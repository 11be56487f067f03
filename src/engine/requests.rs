//! A batch's input buffers, together with the arguments that point into them.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use crate::resp::request::{self, Limits, Parsed};
use crate::resp::{Args, Result, SharedBytes};
use crate::types::MAX_PACKED_BYTES;

const MAX_KEPT_ARGS: usize = 1 << 15;

#[derive(Default)]
pub struct Requests {
    /// Not really `'static`: each points into the heap storage of `inputs` or `words`, which is
    /// neither changed nor freed until the argument has been removed.
    args: Vec<&'static [u8]>,
    /// Each input, with the number of arguments that precede it.
    inputs: Vec<(Input, usize)>,
    /// The unquoted arguments of inline requests.
    words: Vec<Vec<u8>>,
}

enum Input {
    Owned(Vec<u8>),
    Shared(SharedBytes),
}

impl Input {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        match self {
            Input::Owned(bytes) => bytes,
            Input::Shared(bytes) => bytes,
        }
    }

    /// Returns a buffer that ends with the bytes after `consumed`, and the offset at which they
    /// start.
    fn into_rest(self, consumed: usize) -> (Vec<u8>, usize) {
        match self {
            Input::Owned(bytes) => (bytes, consumed),
            Input::Shared(bytes) => match Arc::try_unwrap(bytes) {
                Ok(bytes) => (bytes, consumed),
                Err(kept) => (kept[consumed..].to_vec(), 0),
            },
        }
    }
}

impl Requests {
    pub fn add_input(&mut self, input: Vec<u8>) {
        let is_large = input.len() > MAX_PACKED_BYTES;
        let input = if is_large { Input::Shared(Arc::new(input)) } else { Input::Owned(input) };
        self.inputs.push((input, self.args.len()));
    }

    pub fn input(&self, index: usize) -> &[u8] {
        self.inputs[index].0.bytes()
    }

    /// Returns input `index`, if it is large enough for a stored value to share it.
    #[inline]
    pub fn shared_input(&self, index: usize) -> Option<SharedBytes> {
        match &self.inputs[index].0 {
            Input::Shared(bytes) => Some(Arc::clone(bytes)),
            Input::Owned(_) => None,
        }
    }

    /// Undoes [`Requests::add_input`] and all parsing since.
    pub fn take_last_input(&mut self) -> Vec<u8> {
        let (input, arg_count) = self.inputs.pop().expect("an input was added");
        self.args.truncate(arg_count);
        input.into_rest(0).0
    }

    /// Returns input `index`, and the offset of its unconsumed rest. Removes all arguments.
    pub fn take_input(&mut self, index: usize, consumed: usize) -> (Vec<u8>, usize) {
        self.args.clear();
        std::mem::replace(&mut self.inputs[index].0, Input::Owned(Vec::new())).into_rest(consumed)
    }

    /// Parses the request at `offset` in the last input. An inline request is reported as complete.
    #[inline(always)]
    pub fn parse(&mut self, at: usize, limits: Limits) -> Result<Parsed> {
        // SAFETY: see `args`.
        let extend = |bytes: &[u8]| unsafe { &*std::ptr::from_ref(bytes) };
        let (input, _) = self.inputs.last().expect("an input was added");
        match request::parse(extend(&input.bytes()[at..]), &mut self.args, limits)? {
            Parsed::Inline(len, words) => {
                let first = self.words.len();
                self.words.extend(words);
                self.args.extend(self.words[first..].iter().map(|word| extend(word)));
                Ok(Parsed::Complete(len))
            }
            parsed => Ok(parsed),
        }
    }

    #[inline]
    pub fn arg_count(&self) -> u32 {
        self.args.len() as u32
    }

    #[inline]
    pub fn args(&self, range: &Range<u32>) -> Args<'_> {
        &self.args[range.start as usize..range.end as usize]
    }

    /// Appends a copy of the arguments in `range`, to build a fragment.
    #[inline]
    pub fn repeat(&mut self, range: Range<u32>) {
        range.for_each(|at| self.args.push(self.args[at as usize]));
    }

    pub fn clear(&mut self) {
        self.args.clear();
        if self.args.capacity() > MAX_KEPT_ARGS {
            self.args = Vec::new();
        }
        self.inputs.clear();
        self.words.clear();
    }
}
