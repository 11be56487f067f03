use super::*;

#[track_caller]
fn assert_each_fails(expected: &str, sources: &[&str]) {
    let mut vm = new_vm();
    for source in sources {
        let reply = eval(&mut vm, source);
        assert!(reply.contains(expected), "{source} gave {reply:.200}");
        assert_eq!(eval(&mut vm, "return 1"), ":1");
        assert!(vm.used_bytes() < OPTIONS.memory_limit_bytes * 3 / 4, "{source}");
    }
}

#[test]
fn no_path_leads_to_a_shared_table_that_can_be_changed() {
    let walk = r#"
        local seen, count = {[KEYS] = true, [ARGV] = true}, 0
        local function visit(value)
            if type(value) ~= 'table' or seen[value] then return end
            seen[value], count = true, count + 1
            for _, write in ipairs{
                function() value.x = 1 end,
                function() value[next(value)] = 1 end,
                function() rawset(value, 'x', 1) end,
                function() table.insert(value, 1) end,
                function() setmetatable(value, nil) end,
            } do
                local ok, message = pcall(write)
                assert(not ok and message:find('Attempt to modify a readonly table'), message)
            end
            visit(getmetatable(value))
            visit(select(2, pairs(value)))
            for key, field in pairs(value) do
                assert(rawget(value, key) == field)
                visit(field)
            end
        end
        visit(_G)
        visit(getmetatable(''))
        return count"#;
    assert_eq!(eval(&mut new_vm(), walk), ":13");
}

#[test]
fn files_processes_and_bytecode_are_out_of_reach() {
    let names =
        ["io", "debug", "package", "require", "module", "dofile", "loadfile", "print", "setfenv"];
    let sources = names.map(|name| format!("return {name}"));
    assert_each_fails("nonexistent global", &sources.each_ref().map(String::as_str));
    assert_each_fails(
        "unexpected symbol",
        &[
            "\x1bLuaQ",
            "return select(2, loadstring(string.dump(function() end)))",
            "local s = string.dump(function() end) \
             return select(2, load(function() local piece = s; s = nil; return piece end))",
        ],
    );
}

#[test]
fn nothing_outlasts_a_script() {
    let mut vm =
        Vm::new(Dialect::Eval, Options { deprecated_api: true, ..OPTIONS }, Default::default());
    let meddle = "redis.setresp(3) collectgarbage('stop') \
                  KEYS[1] = 'other' getmetatable(newproxy(true)).__gc = function() error('late') end";
    assert_eq!(eval(&mut vm, meddle), "$-1");
    let observe = "for i = 1, 300000 do local garbage = {} end \
                   return {KEYS[1], false}";
    assert_eq!(eval(&mut vm, observe), "*2 $4 key1 $-1");
    let escape = vm.compile_script(b"setfenv(0, {}) setfenv(1, {}) return 1").unwrap();
    for _ in 0..2 {
        assert_eq!(run(&mut vm, escape, &[], &mut Recorder::default()), ":1");
        assert_eq!(eval(&mut vm, "return type(redis)"), "$5 table");
    }
}

#[test]
fn using_too_much_memory_is_an_error() {
    assert_each_fails(
        "not enough memory",
        &[
            "return string.rep('x', 2^31 - 1)",
            "local s = 'x' while true do s = s .. s end",
            "local t = {} for i = 1, 1e9 do t[i] = {} end",
            "local t = {('x'):rep(1000)} for i = 1, 60 do t = {t, t} end return cjson.encode(t)",
            "local t = {('x'):rep(1000)} for i = 1, 15 do t = {t, t, t} end return cmsgpack.pack(t)",
            "return cjson.decode('[' .. ('[],'):rep(1e6) .. '1]')",
            "return cmsgpack.unpack('\\221\\255\\255\\255\\255' .. ('\\144'):rep(1e6))",
            "local s = ('x'):rep(2e6) return struct.pack('sssss', s, s, s, s, s)",
        ],
    );
}

#[test]
fn deep_recursion_is_an_error() {
    assert_each_fails(
        "stack",
        &[
            "local function f() return 1 + f() end return f()",
            "local function f() return select(2, assert(pcall(f))) end return f()",
            "local function f() return coroutine.wrap(f)() end return f()",
            "local t = {} t[1], t[2] = t, t return t",
            "local t = {} t.map = {[t] = t} return t",
            "local t = {('x'):rep(1000)} for i = 1, 60 do t = {t, t} end return t",
            "return cmsgpack.unpack(('\\145'):rep(1e5))",
        ],
    );
    assert_each_fails(
        "nest",
        &[
            "cjson.decode_max_depth(1e9) return cjson.decode(('['):rep(1e5))",
            "cjson.encode_max_depth(1e9) local t = {} t[1] = t return cjson.encode(t)",
        ],
    );
    assert_each_fails("pattern too complex", &["return ('a'):rep(3e5):find(('a?'):rep(3e5))"]);
    assert_each_fails(
        "too many results",
        &["return unpack({}, -2^31, 2^31 - 1)", "return unpack({}, 0, 2^31 - 1)"],
    );
}

#[test]
fn a_killed_script_cannot_carry_on() {
    assert_each_fails(
        "Script killed by user",
        &[
            "while true do end",
            "while true do pcall(function() while true do end end) end",
            "local function spin() while true do end end while true do xpcall(spin, spin) end",
            "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
            "local function f(n) for i = 1, n > 0 and 9 or 0 do \
             coroutine.resume(coroutine.create(f), n - 1) end end f(30)",
            "assert(load(math.random))",
        ],
    );
}

#[test]
fn decoders_survive_any_bytes() {
    let mut vm = new_vm();
    let source = "for _, f in ipairs{cjson.decode, cmsgpack.unpack, struct.size} do pcall(f, ARGV[1]) end \
                  pcall(struct.unpack, ARGV[1], ARGV[1]) pcall(struct.pack, ARGV[1], 1, 2) return 1";
    let compiled = vm.compile_script(source.as_bytes()).unwrap();
    let mut random = fastrand::Rng::with_seed(4);
    let alphabets: [&[u8]; 3] = [
        b"[]{}\"\\u:,-+.0e1xd8c",
        b"\x00\x01\x81\x92\xa1\xc0\xcb\xd3\xd9\xdc\xdf\xff",
        b"<>!bic0sdx12",
    ];
    for round in 0..30_000 {
        let alphabet = alphabets[round % 3];
        let input: Vec<u8> =
            (0..random.usize(..12)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
        assert_eq!(run(&mut vm, compiled, &[&input], &mut Recorder::default()), ":1");
    }
}
