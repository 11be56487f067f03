//! VMs against a stand-in host. Behaviour that Redis shares is tested from outside the server.

mod proof;
mod sandbox;

use super::host::Host;
use super::proof::{CallSite, Operand};
use super::vm::{Compiled, Dialect, Invocation, Options, Vm};
use crate::db::Destinations;
use crate::resp::{Args, Protocol, Reply};

const OPTIONS: Options = Options { memory_limit_bytes: 8 << 20, deprecated_api: false };
const KEYS: [&[u8]; 2] = [b"key1", b"key2"];

/// Answers every command with 1.
#[derive(Default)]
struct Recorder {
    calls: Vec<Vec<Vec<u8>>>,
    checks: usize,
}

impl Host for Recorder {
    fn call(&mut self, args: Args, _: Protocol) -> &[u8] {
        self.calls.push(args.iter().map(|arg| arg.to_vec()).collect());
        b":1\r\n"
    }

    fn permits(&mut self, _: Args) -> Result<bool, &'static str> {
        Ok(true)
    }

    fn set_destinations(&mut self, _: Destinations) {}

    fn is_killed(&mut self) -> bool {
        self.checks += 1;
        self.checks > 300
    }
}

/// Knows `get key ...` and `del key [key ...]`.
fn validator(site: &CallSite) -> bool {
    match site.fixed[..] {
        [Operand::Literal(b"get"), Operand::Key, ..] => true,
        [Operand::Literal(b"del"), ref keys @ ..] => {
            keys.iter().chain(&site.rest).all(|key| *key == Operand::Key)
        }
        _ => false,
    }
}

/// The reply as text, with spaces for line breaks.
fn run(vm: &mut Vm, compiled: Compiled, args: Args, host: &mut Recorder) -> String {
    let mut reply = Reply::default();
    if let Err(failure) =
        vm.run(compiled, &Invocation { name: b"SHA", keys: &KEYS, args }, host, &mut reply)
    {
        reply.error(&failure.error);
    }
    String::from_utf8_lossy(reply.contiguous()).replace("\r\n", " ").trim_end().into()
}

fn eval(vm: &mut Vm, source: &str) -> String {
    match vm.compile_script(source.as_bytes()) {
        Ok(compiled) => run(vm, compiled, &[], &mut Recorder::default()),
        Err(error) => error.to_string(),
    }
}

fn new_vm() -> Vm {
    Vm::new(Dialect::Eval, OPTIONS, Default::default())
}
