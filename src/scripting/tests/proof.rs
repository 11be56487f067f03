use super::*;
use crate::scripting::functions::{Functions, Policy};

fn uses_declared_keys_only(source: &str) -> bool {
    let mut vm = new_vm();
    let compiled = vm.compile_script(source.as_bytes()).unwrap();
    vm.uses_declared_keys_only(compiled, false, &validator)
}

#[test]
fn the_usual_styles_are_proved() {
    for source in [
        "return 1",
        "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end",
        "local key, limit = KEYS[1], tonumber(ARGV[1]) return redis.pcall('get', key, tostring(limit))",
        "local call, key = redis.call, KEYS[1] local function f(x) return call('get', key, x) end return f(1)",
        "for i = 1, #KEYS do redis.call('get', KEYS[i], unpack(ARGV)) end",
        "for _, key in ipairs(KEYS) do redis.call('del', key) end",
        "redis.replicate_commands() return redis.call('del', unpack(KEYS))",
        "local key = KEYS[1] if ARGV[1] then key = KEYS[2] end return {key, redis.call('get', key)}",
        "local n = 0 local function f() n = n + 1 end f() return redis.call('get', KEYS[n])",
    ] {
        assert!(uses_declared_keys_only(source), "{source}");
    }
}

#[test]
fn ways_to_reach_other_keys_or_to_disturb_others_are_not() {
    for source in [
        "redis.call('get', KEYS[1] .. ':x')",
        "redis.call('get', KEYS[3] or 'x')",
        "redis.call(ARGV[1], KEYS[1])",
        "redis.call('del', KEYS[1], unpack(ARGV))",
        "KEYS[1] = 'x' redis.call('get', KEYS[1])",
        "table.insert(KEYS, 1, 'x') redis.call('get', KEYS[1])",
        "local _, t = ipairs(KEYS) t[1] = 'x' redis.call('get', KEYS[1])",
        "for i in ipairs(KEYS) do redis.call('get', i) end",
        "local key = KEYS[1] local function f() redis.call('get', key) end key = 'x' f()",
        "local key = KEYS[1]; (function() key = 'x' end)() redis.call('get', key)",
        "local key, f = KEYS[1] if ARGV[1] then f = function() redis.call('get', key) end \
         else key = 1 end (function() key = 'x' end)() f()",
        "pcall(redis.call, 'get', 'x')",
        "redis['ca' .. 'll']('get', 'x')",
        "redis:call('x')",
        "_G.redis.call('get', 'x')",
        "loadstring(ARGV[1])()",
        "for _ in redis.call, 'get', 'x' do break end",
        "math.randomseed(1)",
        "while true do end",
    ] {
        assert!(!uses_declared_keys_only(source), "{source}");
    }
}

#[test]
fn a_function_is_proved_only_if_it_keeps_no_state() {
    for (prelude, body, expected) in [
        ("", "return redis.call('get', keys[1])", true),
        (
            "local name, n = 'get', 2 local function f(x) return x * n end",
            "redis.call(name, keys[1], f(1))",
            true,
        ),
        ("local n = 0 local function f() n = n + 1 end", "return redis.call('get', keys[1])", true),
        ("local n = 0 local function f() n = n + 1 end", "return n", false),
        ("local cache = {}", "cache[1] = 1", false),
        ("local cache = {} local function f() return cache end", "f().x = 1", false),
        ("local function f(key) redis.call('get', key) end", "f('x')", false),
        ("", "redis.call('get', args[1])", false),
    ] {
        let functions = Functions::new(1, OPTIONS);
        let source = format!(
            "#!lua name=l\n{prelude} redis.register_function('f', function(keys, args) {body} end)"
        );
        functions.restore(&[&source], Policy::Append, None, &validator).unwrap();
        assert_eq!(
            functions.inspect(b"f", |function| function.uses_declared_keys_only),
            Some(expected),
            "{source}"
        );
    }
}

/// `$s` stands for a statement, `$e` for an expression and `$v` for a variable.
fn expand(template: &str, depth: usize, random: &mut fastrand::Rng) -> String {
    #[rustfmt::skip]
    const STATEMENTS: [&str; 22] = [
        "redis.call('get', $v)", "$v = $e", "local $v = $e", "f()", "$v = KEYS[1]", "g()",
        "redis.call('get', $v)", "$v, $v = $e", "redis.call('del', $e)", "$v[1] = $e",
        "$v('get', $e)", "$s $s", "do $s $s end", "if ARGV[1] then $s else $s end",
        "if ARGV[2] then $s end", "for i = 1, 2 do $s $s end", "f = function() $s end",
        "g = function($v) $s end", "for _, $v in ipairs($e) do $s end", "f($e)",
        "for i = 1, 2 do local $v = $e $s if ARGV[2] then break end $s end",
        "for $v, $v in pairs(KEYS) do $s end",
    ];
    #[rustfmt::skip]
    const EXPRESSIONS: [&str; 15] = [
        "KEYS[1]", "KEYS[2]", "$v", "'other'", "KEYS", "redis.call", "$v[1]", "unpack(KEYS)", "nil",
        "$e or $e", "$e and $e", "{$e}", "unpack($e)", "KEYS[#KEYS]", "$v .. 'x'",
    ];
    let mut pieces = template.split('$');
    let mut text = pieces.next().unwrap().to_string();
    for piece in pieces {
        let choices = match &piece[..1] {
            "s" => &STATEMENTS[..if depth > 3 { 6 } else { STATEMENTS.len() }],
            "e" => &EXPRESSIONS[..if depth > 3 { 4 } else { EXPRESSIONS.len() }],
            _ => &["a", "b"],
        };
        text += &expand(choices[random.usize(..choices.len())], depth + 1, random);
        text += &piece[1..];
    }
    text
}

#[test]
fn random_scripts_that_are_proved_touch_only_their_keys() {
    let (mut vm, mut random) = (new_vm(), fastrand::Rng::with_seed(7));
    let (mut proved_calls, mut strays) = (0, 0);
    for _ in 0..8000 {
        let template =
            "local a, b, f, g = KEYS[1], $e, function() end, function() end $s $s $s f() g()";
        let source = expand(template, 0, &mut random);
        let compiled = vm.compile_script(source.as_bytes()).unwrap();
        let mut host = Recorder::default();
        for args in 0..3 {
            run(&mut vm, compiled, &[&b"x"[..]; 2][..args], &mut host);
        }
        let stray =
            host.calls.iter().flat_map(|call| &call[1..]).any(|key| !KEYS.contains(&&key[..]));
        if vm.uses_declared_keys_only(compiled, false, &validator) {
            assert!(!stray, "{source}");
            proved_calls += usize::from(!host.calls.is_empty());
        }
        strays += usize::from(stray);
        vm.release(compiled);
    }
    assert!(proved_calls > 200 && strays > 200, "too weak a sample: {proved_calls}, {strays}");
}
