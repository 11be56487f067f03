use std::fs;

use tempfile::TempDir;

use super::*;

fn write(dir: &TempDir, name: &str, text: impl AsRef<[u8]>) -> String {
    let path = dir.path().join(name);
    fs::write(&path, text).unwrap();
    path.display().to_string()
}

fn load(text: impl AsRef<[u8]>) -> Result<Config, String> {
    from_args([write(&TempDir::new().unwrap(), "a.conf", text)]).map_err(|error| error.0)
}

fn value(config: &Config, name: &str) -> String {
    String::from_utf8(config.get([name.as_bytes()]).remove(0).1).unwrap()
}

fn set(config: &mut Config, pairs: &[(&str, &str)]) -> Result<(), String> {
    let pairs: Vec<_> =
        pairs.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
    config.set(&pairs, Permit::default()).map_err(|error| error.to_string())
}

#[test]
fn every_default_parses_and_every_name_is_unique() {
    let mut config = Config::default();
    for setting in SETTINGS.iter() {
        let words = setting.words(setting.default.as_bytes());
        assert_eq!(setting.assign(&mut config, &words), Ok(()), "{}", setting.name);
        for name in setting.names() {
            assert_eq!(Setting::find(name.as_bytes()).unwrap().name, setting.name);
        }
    }
}

#[test]
fn reads_files_as_editors_save_them() {
    let text =
        b"\xef\xbb\xbfPORT\t7000 \r\n  # caf\xe9's\r\nMaxMemory 2GB\r\nrequirepass 'a b'\r\n\
        slave-read-only NO\nbind \"127.0.0.1 -::1\"\nsave 9 1\nsave 8 2";
    let config = load(text).unwrap();
    assert_eq!((config.port, config.maxmemory, config.replica_read_only), (7000, 2 << 30, false));
    assert_eq!(config.requirepass, b"a b");
    assert_eq!(config.bind, ["127.0.0.1", "-::1"]);
    assert_eq!(value(&config, "save"), "9 1 8 2");
    assert_eq!(load("# old Mac\rport 7001\r").unwrap().port, 7001);
}

#[test]
fn errors_name_the_line_and_the_cause() {
    for (text, expected) in [
        ("\nmaxmemroy 1", "at line 2\n>>> 'maxmemroy 1'\nBad directive"),
        ("maxmemroy 1", "Did you mean 'maxmemory'?"),
        ("port=1", "Did you mean 'port'?"),
        ("port 1 # mine", "a comment needs a line of its own"),
        ("port 65536", "between 0 and 65535"),
        ("dir \"x", "Unbalanced quotes"),
        ("loadmodule x.so", "cannot load Redis modules"),
        ("rdma-port 1", "does not support"),
        ("\0p\0o\0r\0t", "UTF-8"),
        ("sentinel monitor m h 1 1", "not in sentinel mode"),
        ("requirepas hunter2", "'requirepas (redacted)'"),
        ("requirepass hunter 2", "'requirepass (redacted)'"),
    ] {
        let error = load(text).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn includes_expand_in_order_and_cannot_loop() {
    let dir = TempDir::new().unwrap();
    write(&dir, "2.part", "port 2");
    write(&dir, "1.part", "port 1\ntimeout 5");
    write(&dir, ".3.part", "nonsense");
    let text = format!("dir {}\ninclude *.part\ninclude none/*", dir.path().display());
    let config = load(text).unwrap();
    assert_eq!((config.port, config.timeout), (2, 5));
    let path = write(&dir, "loop", format!("include {}/loop", dir.path().display()));
    assert!(from_args([path]).err().unwrap().0.contains("include itself"));
}

#[test]
fn flags_follow_redis_server() {
    let args = ["--save", "--maxmemory 1k", "--logfile", "--x", "--replicaof", "h", "1"];
    let config = from_args(args).unwrap();
    assert_eq!((config.save.len(), config.maxmemory, &*config.logfile), (0, 1000, "--x"));
    assert_eq!(config.replicaof, Some(("h".into(), 1)));
    let error = from_args(["--port", "1", "2"]).err().unwrap().0;
    assert!(error.ends_with("'port \"1\" \"2\"'\nwrong number of arguments"), "{error}");
}

#[test]
fn the_journal_is_on_unless_persistence_is_declined() {
    for (text, is_on, is_given) in [
        ("", true, false),
        ("save ''", false, false),
        ("appendonly no", false, true),
        ("appendonly yes\nsave ''", true, true),
    ] {
        let config = load(text).unwrap();
        assert_eq!((config.appendonly, config.is_given("appendonly")), (is_on, is_given), "{text}");
    }
}

#[test]
fn set_is_all_or_nothing() {
    let mut config = Config::default();
    for (name, bad, cause) in [
        ("maxmemory-clients", "101%", "percentage argument must be less or equal to 100"),
        ("databases", "16", "can't set immutable config"),
        ("io-driver", "epoll", "can't set immutable config"),
        ("dir", "/", "can't set protected config"),
        ("timeout", "2", "duplicate parameter"),
        ("save", "1", "Invalid save parameters"),
    ] {
        assert_eq!(
            set(&mut config, &[("timeout", "1"), (name, bad)]).unwrap_err(),
            format!("ERR CONFIG SET failed (possibly related to argument '{name}') - {cause}")
        );
        assert_eq!(config.timeout, 0);
    }
}

#[test]
fn get_shows_values_as_redis_does() {
    let mut config = Config::default();
    for (name, given, shown) in [
        ("notify-keyspace-events", "KEA", "AKE"),
        ("notify-keyspace-events", "mEn$", "$nEm"),
        ("shutdown-on-sigint", "force NOSAVE", "nosave force"),
        ("latency-tracking-info-percentiles", "50.0 99.12345678", "50 99.123457"),
        ("hz", "9000", "500"),
        ("lua-time-limit", "7", "7"),
        ("io-driver", "AUTO", "auto"),
    ] {
        set(&mut config, &[(name, given)]).unwrap();
        assert_eq!(value(&config, name), shown);
    }
    let names = config.get([&b"*OF"[..], b"slaveof", b"key-load*", b"primary*"]);
    assert_eq!(names.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["replicaof", "slaveof"]);
}

#[test]
fn rewrite_edits_only_what_changed() {
    let dir = TempDir::new().unwrap();
    let path = write(&dir, "a.conf", "# mine\r\nmaxmemory 1GB\r\ntimeout 1\r\ntimeout 2\r\n# end");
    let mut config = from_args([&path]).unwrap();
    set(&mut config, &[("timeout", "3"), ("save", ""), ("masterauth", "a\nport 1")]).unwrap();
    for _ in 0..2 {
        config.rewrite(&Rewrite::default()).unwrap();
        assert_eq!(
            fs::read_to_string(&path).unwrap().replace("\r\n", "|"),
            "# mine|maxmemory 1GB|timeout 3|# end|# Generated by CONFIG REWRITE|save \"\"|\
             masterauth \"a\\nport 1\"|appendonly yes|"
        );
    }
}

#[test]
fn a_rewritten_file_loads_as_the_running_configuration() {
    let dir = TempDir::new().unwrap();
    let part = write(&dir, "part", "timeout 9\nsave 1 1\nreplicaof h 1");
    for every_setting in [false, true] {
        let path = write(&dir, "a.conf", format!("timeout 1\ninclude {part}\n"));
        let mut config = from_args([&path, "--bind", "", "--replicaof", "no", "one"]).unwrap();
        set(&mut config, &[("timeout", "0"), ("save", "5 5 6 6")]).unwrap();
        config.rewrite(&Rewrite { every_setting, ..Rewrite::default() }).unwrap();
        assert_eq!(from_args([path]).unwrap().get([&b"*"[..]]), config.get([&b"*"[..]]));
    }
}
