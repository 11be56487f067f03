use super::*;

const GET: usize = 0;
const SET: usize = 1;
const CONFIG_GET: usize = 3;
const CONFIG_SET: usize = 4;
const AUTH: usize = 5;

fn acl() -> Acl {
    let commands = [
        ("get", None, Categories::READ),
        ("set", None, Categories::WRITE),
        ("config", None, Categories::SLOW),
        ("config|get", Some(2), Categories::ADMIN),
        ("config|set", Some(2), Categories::ADMIN),
        ("auth", None, Categories::CONNECTION),
    ];
    Acl::new(Arc::new(commands.map(|(name, parent, categories)| CommandInfo {
        name: name.into(),
        parent,
        categories,
        is_always_allowed: name == "auth",
    })))
}

fn set(acl: &mut Acl, rules: &str) -> Result<Arc<User>, String> {
    acl.set_user(b"u", &rules.split(' ').map(str::as_bytes).collect::<Vec<_>>())?;
    Ok(acl.user(b"u").unwrap().clone())
}

fn check(user: &User, command: usize, names: &[&str], target: Target) -> Result<(), Denial> {
    let targets: Vec<_> =
        (1..).zip(names).map(|(at, name)| (at, name.as_bytes(), target)).collect();
    let first_argument = names.first().map(|name| name.as_bytes());
    user.check(&Request { command, first_argument, targets: &targets })
}

#[test]
fn later_command_rules_win() {
    let user = set(&mut acl(), "+config|set +@read +CONFIG -config|set +set|K ~*").unwrap();
    let allowed = |command, key| check(&user, command, &[key], Target::Key(Access::READ)).is_ok();
    assert!(
        allowed(GET, "a") && allowed(CONFIG_GET, "a") && allowed(AUTH, "a") && allowed(SET, "k")
    );
    assert!(!allowed(CONFIG_SET, "a") && !allowed(SET, "a"));
    let rules = user.selectors()[0].command_rules().join(&b' ');
    assert_eq!(lossy(&rules), "-@all +@read +config -config|set +set|k");
}

#[test]
fn rules_for_what_only_redis_has_are_kept_and_allow_nothing() {
    let user = set(&mut acl(), "+@json +FT.SEARCH -vadd").unwrap();
    assert_eq!(user.selectors()[0].command_rules().join(&b' '), b"-@all +@json +ft.search -vadd");
    assert_eq!(check(&user, GET, &[], Target::Channel), Err(Denial::Command));
}

#[test]
fn a_request_must_fit_one_selector() {
    let user = set(&mut acl(), "+get %R~a* (+get +set %W~b &news.*)").unwrap();
    let [read, write] = [Access::READ, Access::WRITE].map(Target::Key);
    assert_eq!(check(&user, GET, &["a1", "a2"], read), Ok(()));
    assert_eq!(check(&user, GET, &["a1", "b"], read), Err(Denial::Key(2)));
    assert_eq!(check(&user, SET, &["a1"], write), Err(Denial::Key(1)));
    assert_eq!(check(&user, SET, &["b"], write), Ok(()));
    assert_eq!(check(&user, SET, &["b"], Target::Key(Access::all())), Err(Denial::Key(1)));
    assert_eq!(check(&user, SET, &["news.1"], Target::Channel), Ok(()));
    assert_eq!(check(&user, SET, &["news.1*"], Target::ChannelPattern), Err(Denial::Channel(1)));
}

#[test]
fn only_a_user_with_every_right_is_unrestricted() {
    let mut acl = acl();
    assert!(acl.default_user().is_unrestricted());
    for (rules, expected) in [
        ("+@all ~*", false),
        ("&*", true),
        ("-config|get", false),
        ("+@admin", true),
        ("reset", false),
    ] {
        assert_eq!(set(&mut acl, rules).unwrap().is_unrestricted(), expected, "{rules}");
    }
}

#[test]
fn a_wrong_rule_changes_nothing() {
    let mut acl = acl();
    for (rules, cause) in [
        ("on +nope", "'+nope': Unknown command or category"),
        ("on +config|nope", "Unknown command or category"),
        ("on +config|get|x", "first-arg of a subcommand"),
        ("on +get|a\n+set", "Syntax error"),
        ("on ~* ~a", "Try 'resetkeys'"),
        ("on %RR~a", "Syntax error"),
        ("on <nope", "does not exist"),
        ("on #abc", "exactly 64 characters"),
        ("on (+get", "Unmatched parenthesis in acl selector starting at '(+get'."),
        ("(on)", "Syntax error"),
    ] {
        let error = set(&mut acl, rules).err().unwrap();
        assert!(error.contains(cause), "{error}");
        assert!(acl.user(b"u").is_none());
    }
}

#[test]
fn passwords_work_only_while_the_user_is_on() {
    let mut acl = acl();
    for (rules, expected) in
        [(">a >B", false), ("on", true), ("<B", false), ("nopass", true), ("resetpass", false)]
    {
        set(&mut acl, rules).unwrap();
        assert_eq!(acl.authenticate(b"u", b"B").is_some(), expected, "{rules}");
    }
}

#[test]
fn a_deleted_user_has_no_successor() {
    let mut acl = acl();
    let old = set(&mut acl, "on").unwrap();
    acl = acl.with_file("f", b"user u off").unwrap();
    assert!(!acl.successor(&old).unwrap().is_enabled());
    assert!(acl.delete_user(b"u"));
    set(&mut acl, "on").unwrap();
    assert!(acl.successor(&old).is_none());
}

#[test]
fn a_saved_file_loads_as_the_same_users() {
    let mut saved = acl();
    set(&mut saved, "on >p %R~a'b ~c &d +@all -get (\"~e)\" \"~f'\" +set) (&* +get|1)").unwrap();
    saved.set_user(b"", &[b"on"]).unwrap();
    saved.require_password(b"secret");
    let text = saved.to_file();
    assert_eq!(lossy(&acl().with_file("f", &text).unwrap().to_file()), lossy(&text));
}

#[test]
fn files_may_be_untidy_but_errors_are_all_reported() {
    let loaded = acl().with_file("f", b"\xef\xbb\xbf# team\r\n\r\n user\tu  on >p \r\n").unwrap();
    assert!(loaded.authenticate(b"u", b"p").is_some());
    let error = acl().with_file("f", b"user a +x\nusr b\nuser a\nuser c secret").err().unwrap();
    for part in
        ["f:1: Error in applying operation '+x'", "f:2 should", "'a' found on line 3", "f:4: S"]
    {
        assert!(error.contains(part), "{error}");
    }
    assert!(!error.contains("secret"));
}

#[test]
fn the_log_counts_recent_repeats() {
    let mut log = Log::default();
    for (key, now_ms) in [(b"a", 0), (b"b", 1), (b"a", 2), (b"a", 70_000)] {
        log.record((Reason::Key, Scope::TopLevel), (b"u", key), Vec::new(), now_ms, 2);
    }
    let entries: Vec<_> = log.entries().map(|entry| (entry.id, entry.count)).collect();
    assert_eq!((entries, log.total(Reason::Key)), (vec![(2, 1), (0, 2)], 4));
}
