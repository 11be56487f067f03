//! Reading the bytecode that this process's own Lua 5.1 has just dumped.

const HEADER_BYTES: usize = 12;

/// A compiled function.
pub struct Prototype<'a> {
    pub upvalue_count: usize,
    pub parameter_count: usize,
    pub register_count: usize,
    pub code: Vec<Instruction>,
    /// The text of those that are strings.
    pub constants: Vec<Option<&'a [u8]>>,
    pub children: Vec<Prototype<'a>>,
}

#[rustfmt::skip]
#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    Move, LoadConstant, LoadBool, LoadNil, GetUpvalue, GetGlobal, GetTable, SetGlobal, SetUpvalue,
    SetTable, NewTable, Method, Arithmetic, Unary, Length, Concat, Jump, Compare, Test, TestSet,
    Call, TailCall, Return, ForLoop, ForPrepare, IteratorLoop, SetList, Close, Closure, Vararg,
}

/// By opcode.
#[rustfmt::skip]
const OPS: [Op; 38] = {
    use Op::*;
    [
        Move, LoadConstant, LoadBool, LoadNil, GetUpvalue, GetGlobal, GetTable, SetGlobal,
        SetUpvalue, SetTable, NewTable, Method, Arithmetic, Arithmetic, Arithmetic, Arithmetic,
        Arithmetic, Arithmetic, Unary, Unary, Length, Concat, Jump, Compare, Compare, Compare, Test,
        TestSet, Call, TailCall, Return, ForLoop, ForPrepare, IteratorLoop, SetList, Close, Closure,
        Vararg,
    ]
};

#[derive(Clone, Copy)]
pub struct Instruction(u32);

impl Instruction {
    pub fn op(self) -> Option<Op> {
        OPS.get(self.0 as usize & 63).copied()
    }

    /// The operands A, B and C.
    pub fn operands(self) -> (usize, usize, usize) {
        let word = self.0 as usize;
        ((word >> 6) & 255, word >> 23, (word >> 14) & 511)
    }

    /// B and C as one.
    pub fn wide(self) -> usize {
        self.0 as usize >> 14
    }

    /// Where this jumps to, if it is at `pc`.
    pub fn target(self, pc: usize) -> usize {
        (pc + 1 + self.wide()).wrapping_sub((1 << 17) - 1)
    }
}

impl<'a> Prototype<'a> {
    pub fn parse(dump: &'a [u8]) -> Option<Self> {
        Reader(dump.get(HEADER_BYTES..)?).prototype()
    }

    pub fn assigns_upvalues(&self) -> bool {
        self.code.iter().any(|instruction| instruction.op() == Some(Op::SetUpvalue))
            || self.children.iter().any(Prototype::assigns_upvalues)
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn word(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let len_with_nul = usize::from_ne_bytes(self.array()?);
        Some(&self.0.split_off(..len_with_nul)?[..len_with_nul.saturating_sub(1)])
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.word()?).map(|_| item(self)).collect()
    }

    fn constant(&mut self) -> Option<Option<&'a [u8]>> {
        match self.array()? {
            [0] => Some(None),
            [1] => self.array::<1>().map(|_boolean| None),
            [3] => self.array::<8>().map(|_number| None),
            [4] => self.string().map(Some),
            _ => None,
        }
    }

    fn prototype(&mut self) -> Option<Prototype<'a>> {
        let (_source, _lines) = (self.string()?, self.array::<8>()?);
        let [upvalue_count, parameter_count, _is_vararg, register_count] =
            self.array()?.map(usize::from);
        let code = self.list(|reader| reader.word().map(Instruction))?;
        let (constants, children) = (self.list(Self::constant)?, self.list(Self::prototype)?);
        let _line_numbers = self.list(Self::word)?;
        let _locals = self.list(|reader| reader.string().and_then(|_| reader.array::<8>()))?;
        let _upvalue_names = self.list(Self::string)?;
        Some(Prototype {
            upvalue_count,
            parameter_count,
            register_count,
            code,
            constants,
            children,
        })
    }
}
