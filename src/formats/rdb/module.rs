//! Values that Redis leaves to modules. Here they are extension types.
//!
//! A module's data is its type's ID, then items that each start with their kind, then an end mark.

use super::input::Input;
use super::output::{Drain, Output};
use crate::formats::error::{Error, Result, ensure};
use crate::types::extension::{
    ExtensionType, LoadError, ModuleReader, ModuleWriter, decode_module_name,
};
use crate::types::{Value, ValueRef};

const END: u64 = 0;
const SIGNED: u64 = 1;
const UNSIGNED: u64 = 2;
const DOUBLE: u64 = 4;
const STRING: u64 = 5;

/// Reads what a module saved outside any key, and refuses it unless it is empty: the next save
/// would lose it. Some modules save a count of zero even when they are unused.
pub fn skip_empty_aux(input: &mut impl Input) -> Result<()> {
    let name = decode_module_name(input.length()?);
    // Whether the data was saved before or after the keys.
    unsigned(input)?;
    loop {
        match input.length()? {
            END => return Ok(()),
            SIGNED | UNSIGNED if input.length()? == 0 => {}
            _ => {
                return Err(Error::Unsupported(format!(
                    "the file holds data of the module type {name} outside keys (such as search \
indexes), which this server cannot load: drop it on the server that saved the file"
                )));
            }
        }
    }
}

pub fn encode(out: &mut Output<impl Drain>, extension: &ExtensionType, value: ValueRef) {
    out.length(extension.module_id);
    (extension.save)(value, out);
    out.length(END);
}

impl<D: Drain> ModuleWriter for Output<D> {
    fn write_unsigned(&mut self, number: u64) {
        self.length(UNSIGNED);
        self.length(number);
    }

    fn write_double(&mut self, number: f64) {
        self.length(DOUBLE);
        self.raw(&number.to_le_bytes());
    }

    fn write_string(&mut self, len: usize, chunks: &mut dyn Iterator<Item = &[u8]>) {
        self.length(STRING);
        self.length(len as u64);
        chunks.for_each(|chunk| self.raw(chunk));
    }
}

pub fn decode(input: &mut impl Input) -> Result<Value> {
    let module_id = input.length()?;
    let extension = ExtensionType::find(module_id).ok_or_else(|| {
        let (name, encoding) = (decode_module_name(module_id), module_id & 0x3ff);
        Error::Unsupported(format!(
            "this server lacks the module type {name} (encoding {encoding})"
        ))
    })?;
    let mut reader = ItemReader { input, input_error: None };
    let value = (extension.load)(&mut reader)
        .map_err(|LoadError(cause)| reader.input_error.unwrap_or(Error::Malformed(cause)))?;
    expect(input, END).map(|()| value)
}

struct ItemReader<'a, I> {
    input: &'a mut I,
    /// Replaces the [`LoadError`] that it caused, which cannot hold an I/O error.
    input_error: Option<Error>,
}

impl<I: Input> ItemReader<'_, I> {
    fn read_item<T>(
        &mut self,
        kind: u64,
        read: fn(&mut I) -> Result<T>,
    ) -> std::result::Result<T, LoadError> {
        expect(self.input, kind).and_then(|()| read(self.input)).map_err(|error| {
            self.input_error = Some(error);
            LoadError("an item cannot be read")
        })
    }
}

impl<I: Input> ModuleReader for ItemReader<'_, I> {
    fn read_unsigned(&mut self) -> std::result::Result<u64, LoadError> {
        self.read_item(UNSIGNED, I::length)
    }

    fn read_double(&mut self) -> std::result::Result<f64, LoadError> {
        self.read_item(DOUBLE, I::array).map(f64::from_le_bytes)
    }

    fn read_string(&mut self) -> std::result::Result<Vec<u8>, LoadError> {
        self.read_item(STRING, I::owned_string)
    }
}

fn expect(input: &mut impl Input, kind: u64) -> Result<()> {
    ensure(input.length()? == kind, "unexpected item in a module value")
}

fn unsigned(input: &mut impl Input) -> Result<u64> {
    expect(input, UNSIGNED).and_then(|()| input.length())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn module_data_outside_keys_is_refused_unless_it_is_empty() {
        let skip = |items: &[u8]| {
            // A module id, and the `when` item.
            let bytes = [&[1, UNSIGNED as u8, 1], items, &[END as u8]].concat();
            skip_empty_aux(&mut &bytes[..])
        };
        assert!(skip(&[]).is_ok());
        assert!(skip(&[UNSIGNED as u8, 0]).is_ok());
        assert!(matches!(skip(&[UNSIGNED as u8, 1]), Err(Error::Unsupported(_))));
        assert!(matches!(skip(&[STRING as u8, 1, b'x']), Err(Error::Unsupported(_))));
    }
}
