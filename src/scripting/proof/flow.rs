//! Follows what each register may hold along every path through a function. `None` gives up.

use std::collections::BTreeSet;

use super::bytecode::{Instruction, Op, Prototype};
use super::{CallSite, CallValidator, Operand};

/// Register states to compute before giving up, which bounds the proof's time and memory.
const BUDGET: usize = 400_000;
/// An operand from here up names a constant.
const FIRST_CONSTANT: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Value<'a> {
    /// Anything that cannot lead to a guarded value.
    Plain,
    Literal(&'a [u8]),
    /// A declared key, or nil.
    Key,
    Unpack,
    /// `pairs` or `ipairs`, and the function that it gives.
    Pairs,
    Iterator,
    /// The rest are guarded: they may be copied, but used only in the ways that the proof knows.
    Keys,
    Redis,
    Call,
    /// A guarded value on some paths only.
    Mixed,
}

impl<'a> Value<'a> {
    fn is_guarded(self) -> bool {
        matches!(self, Value::Keys | Value::Redis | Value::Call | Value::Mixed)
    }

    /// Lets the value go where the proof cannot follow.
    fn escape(self) -> Option<()> {
        (!self.is_guarded()).then_some(())
    }

    fn join(self, other: Self) -> Self {
        match self == other {
            true => self,
            false if self.is_guarded() || other.is_guarded() => Value::Mixed,
            false => Value::Plain,
        }
    }

    fn operand(self) -> Operand<'a> {
        match self {
            Value::Literal(text) => Operand::Literal(text),
            Value::Key => Operand::Key,
            _ => Operand::Unknown,
        }
    }
}

/// Whether a closure has captured a register.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Capture {
    None,
    /// As a plain value, which either side may replace with another.
    Shared,
    /// As something more, which the closure relies on.
    Frozen,
}

#[derive(Clone)]
struct Registers<'a>(Vec<(Value<'a>, Capture)>);

impl<'a> Registers<'a> {
    fn get(&self, register: usize) -> Option<Value<'a>> {
        self.0.get(register).map(|&(value, _)| value)
    }

    fn set(&mut self, register: usize, value: Value<'a>) -> Option<()> {
        let (held, capture) = self.0.get_mut(register)?;
        *held = match capture {
            Capture::None => value,
            Capture::Shared => value.escape().map(|()| Value::Plain)?,
            Capture::Frozen => return None,
        };
        Some(())
    }

    /// Sets `first` and every register above it, as a call may.
    fn set_from(&mut self, first: usize, value: Value<'a>) -> Option<()> {
        (first..self.0.len()).try_for_each(|register| self.set(register, value))
    }

    fn escape(&self, registers: impl IntoIterator<Item = usize>) -> Option<()> {
        let mut registers = registers.into_iter().filter(|&operand| operand < FIRST_CONSTANT);
        registers.try_for_each(|register| self.get(register)?.escape())
    }

    fn capture(&mut self, register: usize) -> Option<Value<'a>> {
        let (value, capture) = self.0.get_mut(register)?;
        let requested = if *value == Value::Plain { Capture::Shared } else { Capture::Frozen };
        // A closure made on another path may rely on what this one would be free to replace.
        (std::mem::replace(capture, requested) <= requested).then_some(*value)
    }

    /// Widens this to cover `other`, and says whether it changed.
    fn absorb(&mut self, other: &Self) -> bool {
        let mut changed = false;
        for (mine, theirs) in self.0.iter_mut().zip(&other.0) {
            let joined = (mine.0.join(theirs.0), mine.1.max(theirs.1));
            changed |= std::mem::replace(mine, joined) != joined;
        }
        changed
    }
}

pub struct Prover<'j> {
    validator: CallValidator<'j>,
    budget: usize,
}

/// A function, and what its upvalues hold.
#[derive(Clone, Copy)]
struct Scope<'s, 'a> {
    function: &'s Prototype<'a>,
    upvalues: &'s [Value<'a>],
}

/// Where control may go next.
type Successors = [Option<usize>; 2];

impl<'j> Prover<'j> {
    pub fn new(validator: CallValidator<'j>) -> Self {
        Prover { validator, budget: BUDGET }
    }

    pub fn prove<'a>(
        &mut self,
        function: &Prototype<'a>,
        upvalues: &[Value<'a>],
        first_parameter: Value<'a>,
    ) -> Option<()> {
        // Two scripts that seed and then draw at the same time would disturb each other.
        if function.constants.contains(&Some(b"randomseed")) {
            return None;
        }
        self.budget = self.budget.checked_sub(function.code.len())?;
        let mut entry = Registers(vec![(Value::Plain, Capture::None); function.register_count]);
        if function.parameter_count > 0 {
            entry.set(0, first_parameter)?;
        }
        let mut before = vec![None; function.code.len()];
        *before.first_mut()? = Some(entry);
        let mut pending = BTreeSet::from([0]);
        while let Some(pc) = pending.pop_first() {
            self.budget = self.budget.checked_sub(function.register_count)?;
            let mut registers = before[pc].clone()?;
            let successors = self.step(Scope { function, upvalues }, pc, &mut registers)?;
            for next in successors.into_iter().flatten() {
                let known = before.get_mut(next)?;
                if known.as_mut().is_none_or(|known| known.absorb(&registers)) {
                    known.get_or_insert_with(|| registers.clone());
                    pending.insert(next);
                }
            }
        }
        Some(())
    }

    fn step<'a>(
        &mut self,
        scope: Scope<'_, 'a>,
        pc: usize,
        registers: &mut Registers<'a>,
    ) -> Option<Successors> {
        let instruction = scope.function.code[pc];
        let (op, (a, b, c)) = (instruction.op()?, instruction.operands());
        let only = |next| Some([Some(next), None]);
        let next_or = |other| Some([Some(pc + 1), Some(other)]);
        match op {
            // `while` and `repeat` may never end. Such a script had better hold every shard: then no
            // later command has started, and all can be answered BUSY.
            Op::Jump if instruction.target(pc) <= pc && !scope.follows_iterator(pc) => None,
            Op::Jump => only(instruction.target(pc)),
            Op::Compare => registers.escape([b, c]).and(next_or(pc + 2)),
            Op::Test => next_or(pc + 2),
            Op::TestSet => {
                // Copied on one branch only.
                registers.set(a, registers.get(b)?.join(registers.get(a)?)).and(next_or(pc + 2))
            }
            Op::LoadBool => registers.set(a, Value::Plain).and(only(pc + 1 + usize::from(c != 0))),
            Op::ForPrepare => {
                registers.escape(a..a + 3)?;
                (a..a + 3).try_for_each(|register| registers.set(register, Value::Plain))?;
                only(instruction.target(pc))
            }
            Op::ForLoop => registers.set(a + 3, Value::Plain).and(next_or(instruction.target(pc))),
            Op::IteratorLoop => iterate(a, registers).and(next_or(pc + 2)),
            Op::Call | Op::TailCall => self.call(scope, pc, registers).and(only(pc + 1)),
            Op::Return => {
                registers.escape(a..scope.list_end(pc, a + b.max(1) - 1)?).and(Some([None; 2]))
            }
            Op::SetList => {
                registers.escape(a..scope.list_end(pc, a + b + 1)?)?;
                only(pc + 1 + usize::from(c == 0))
            }
            Op::Closure => self.closure(scope, pc, registers).and_then(only),
            _ => scope.compute(instruction, registers).and(only(pc + 1)),
        }
    }

    fn call<'a>(
        &self,
        scope: Scope<'_, 'a>,
        pc: usize,
        registers: &mut Registers<'a>,
    ) -> Option<()> {
        let (a, b, c) = scope.function.code[pc].operands();
        let end = scope.list_end(pc, a + b)?;
        let is_on_keys = end > a + 1 && registers.get(a + 1)? == Value::Keys;
        match registers.get(a)? {
            Value::Unpack if is_on_keys => {
                registers.escape(a + 2..end).and(registers.set_from(a, Value::Key))
            }
            Value::Pairs if is_on_keys && b == 2 && c == 4 => {
                registers.set_from(a + 2, Value::Plain).and(registers.set(a, Value::Iterator))
            }
            Value::Call => {
                registers.escape(a + 1..end)?;
                let mut fixed: Vec<_> =
                    registers.0[a + 1..end].iter().map(|slot| slot.0.operand()).collect();
                let rest = if b == 0 { fixed.pop() } else { None };
                (self.validator)(&CallSite { fixed, rest })
                    .then(|| registers.set_from(a, Value::Plain))?
            }
            _ => registers.escape(a..end).and(registers.set_from(a, Value::Plain)),
        }
    }

    /// Proves the new function for any arguments. Gives the place after its list of captures.
    fn closure<'a>(
        &mut self,
        scope: Scope<'_, 'a>,
        pc: usize,
        registers: &mut Registers<'a>,
    ) -> Option<usize> {
        let instruction = scope.function.code[pc];
        let child = scope.function.children.get(instruction.wide())?;
        let end = pc + 1 + child.upvalue_count;
        registers.set(instruction.operands().0, Value::Plain)?;
        let captures =
            scope.function.code.get(pc + 1..end)?.iter().map(|capture| match capture.op()? {
                Op::Move => registers.capture(capture.operands().1),
                _ => scope.upvalues.get(capture.operands().1).copied(),
            });
        let upvalues = captures.collect::<Option<Vec<_>>>()?;
        self.prove(child, &upvalues, Value::Plain).map(|()| end)
    }
}

fn iterate(a: usize, registers: &mut Registers) -> Option<()> {
    if (registers.get(a)?, registers.get(a + 1)?) != (Value::Iterator, Value::Keys) {
        return registers.escape(a..a + 3).and(registers.set_from(a + 2, Value::Plain));
    }
    registers.set_from(a + 2, Value::Plain)?;
    registers.set(a + 4, Value::Key)
}

impl<'a> Scope<'_, 'a> {
    /// The end of an instruction's list of registers. When B is zero the list is open: it ends with
    /// the results of the instruction before, which are all like the first.
    fn list_end(self, pc: usize, fixed_end: usize) -> Option<usize> {
        match self.function.code[pc].operands() {
            (_, 0, _) => Some(self.function.code.get(pc.checked_sub(1)?)?.operands().0 + 1),
            _ => Some(fixed_end),
        }
    }

    fn follows_iterator(self, pc: usize) -> bool {
        pc > 0 && self.function.code[pc - 1].op() == Some(Op::IteratorLoop)
    }

    fn constant(self, index: usize) -> Option<Value<'a>> {
        Some(self.function.constants.get(index)?.map_or(Value::Plain, Value::Literal))
    }

    /// The instructions that neither branch nor call.
    fn compute(self, instruction: Instruction, registers: &mut Registers<'a>) -> Option<()> {
        let (a, b, c) = instruction.operands();
        let plain_after =
            |used: &[usize]| registers.escape(used.iter().copied()).map(|()| Value::Plain);
        let result = match instruction.op()? {
            Op::Move => registers.get(b)?,
            Op::LoadConstant => self.constant(instruction.wide())?,
            Op::GetUpvalue => *self.upvalues.get(b)?,
            Op::GetGlobal => global(self.constant(instruction.wide())?)?,
            Op::GetTable => {
                let key = c
                    .checked_sub(FIRST_CONSTANT)
                    .map_or_else(|| registers.get(c), |index| self.constant(index))?;
                field(registers.get(b)?, key)?
            }
            Op::NewTable | Op::Length => Value::Plain,
            Op::Arithmetic => plain_after(&[b, c])?,
            Op::Unary => plain_after(&[b])?,
            Op::Concat => {
                return registers
                    .escape(b..=c)
                    .and(registers.set_from(b, Value::Plain))
                    .and(registers.set(a, Value::Plain));
            }
            Op::Method => plain_after(&[b, c])
                .and_then(|plain| registers.set(a + 1, plain).map(|()| plain))?,
            Op::LoadNil => {
                return (a..=b).try_for_each(|register| registers.set(register, Value::Plain));
            }
            Op::Vararg if b == 0 => return registers.set_from(a, Value::Plain),
            Op::Vararg => {
                return (a..a + b - 1)
                    .try_for_each(|register| registers.set(register, Value::Plain));
            }
            Op::SetTable => return registers.escape([a, b, c]),
            Op::SetUpvalue if *self.upvalues.get(b)? == Value::Plain => {
                return registers.escape([a]);
            }
            Op::Close => {
                registers.0.iter_mut().skip(a).for_each(|slot| slot.1 = Capture::None);
                return Some(());
            }
            _ => return None,
        };
        registers.set(a, result)
    }
}

/// Names not listed could reach the environment, or run code that the proof has not seen.
fn global(name: Value) -> Option<Value> {
    let Value::Literal(name) = name else { return None };
    match name {
        b"KEYS" => Some(Value::Keys),
        b"redis" => Some(Value::Redis),
        b"unpack" => Some(Value::Unpack),
        b"pairs" | b"ipairs" => Some(Value::Pairs),
        b"ARGV" | b"assert" | b"bit" | b"cjson" | b"cmsgpack" | b"error" | b"getmetatable"
        | b"math" | b"next" | b"os" | b"pcall" | b"rawequal" | b"rawget" | b"rawset"
        | b"select" | b"setmetatable" | b"string" | b"struct" | b"table" | b"tonumber"
        | b"tostring" | b"type" | b"xpcall" => Some(Value::Plain),
        _ => None,
    }
}

fn field<'a>(table: Value<'a>, key: Value) -> Option<Value<'a>> {
    key.escape()?;
    match (table, key) {
        (Value::Keys, _) => Some(Value::Key),
        (Value::Redis, Value::Literal(b"call" | b"pcall")) => Some(Value::Call),
        (Value::Redis, Value::Literal(_)) => Some(Value::Plain),
        _ => table.escape().map(|()| Value::Plain),
    }
}
