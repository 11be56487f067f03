//! When two servers' replies count as the same. Errors must always match to the letter.

use crate::support::Value;

#[derive(Clone, Copy)]
pub enum Rule {
    Exact,
    Near(u64),
    Via(fn(Value) -> Value),
}

/// Smaller integers are counts or codes, not times, and must be equal.
const SMALLEST_TIME: i64 = 10_000;

impl Rule {
    pub fn accepts(self, expected: &Value, got: &Value) -> bool {
        let settled = |reply: &Value| reply.is_error() || matches!(reply, Value::Status(_));
        match self {
            _ if expected == got => true,
            _ if settled(expected) || settled(got) => false,
            Rule::Exact => false,
            Rule::Near(tolerance) => is_near(expected, got, tolerance),
            Rule::Via(normalise) => normalise(expected.clone()) == normalise(got.clone()),
        }
    }
}

fn is_near(expected: &Value, got: &Value, tolerance: u64) -> bool {
    match (expected, got) {
        (&Value::Integer(a), &Value::Integer(b)) if a.min(b) >= SMALLEST_TIME => {
            a.abs_diff(b) <= tolerance
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_near(a, b, tolerance))
        }
        _ => expected == got,
    }
}

pub fn sorted_pairs(reply: Value) -> Value {
    match reply {
        Value::Array(items) if !matches!(items.first(), Some(Value::Array(_))) => {
            let mut pairs: Vec<_> = items.chunks(2).collect();
            pairs.sort();
            Value::Array(pairs.concat())
        }
        nested => nested.sorted(),
    }
}

pub fn shape(reply: Value) -> Value {
    let each = |items: Vec<Value>| items.into_iter().map(shape).collect();
    match reply {
        Value::Integer(_) => Value::Integer(0),
        Value::Bulk(_) => Value::Bulk(Vec::new()),
        Value::Verbatim(_) => Value::Verbatim(Vec::new()),
        Value::Double(_) => Value::Double(String::new()),
        Value::Array(items) => Value::Array(each(items)),
        Value::Set(items) => Value::Set(each(items)),
        Value::Map(pairs) => {
            Value::Map(pairs.into_iter().map(|(k, v)| (shape(k), shape(v))).collect())
        }
        other => other,
    }
}
