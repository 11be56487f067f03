//! Imports point down the list of layers in `docs/architecture.md`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// The top-level modules, highest first. Modules of one layer may import each other.
const LAYERS: &[&[&str]] = &[
    &["cli", "fuzz"],
    &["server"],
    &["net"],
    &["cluster", "sentinel", "replication"],
    &["persistence"],
    &["metrics"],
    &["engine"],
    &["scripting"],
    &["commands"],
    &["client"],
    &["db"],
    &["command"],
    &["formats"],
    &["keyspace", "types"],
    &["transport"],
    &["acl", "config", "process", "resp", "util"],
];

/// The upward imports that plain fields and function pointers require: a declaration names its
/// handler's context, shards hold per-client state, and the server handle owns the services.
const EXCEPTIONS: &[(&str, &str)] =
    &[("command", "client"), ("command", "db"), ("db", "client"), ("db", "server")];

fn find_layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// Adds the top-level modules that the code under `path` names, except in comments and tests.
fn collect_imports(path: &Path, imports: &mut BTreeSet<String>) {
    let stem = path.file_stem().unwrap().to_str().unwrap();
    if ["tests", "simulator", "simulation"].contains(&stem) {
        return;
    }
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.for_each(|entry| collect_imports(&entry.unwrap().path(), imports));
    }
    let source = fs::read_to_string(path).unwrap();
    let lines = source.lines().take_while(|&line| line != "mod tests {");
    for line in lines.filter(|line| !line.trim_start().starts_with("//")) {
        let paths = line.split("crate::").skip(1);
        imports
            .extend(paths.map(|path| path.chars().take_while(char::is_ascii_lowercase).collect()));
    }
}

#[test]
fn imports_point_down_the_layers() {
    let mut upward_imports = BTreeSet::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let (path, mut imports) = (entry.unwrap().path(), BTreeSet::new());
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let layer = find_layer(module).unwrap_or_else(|| panic!("{module} is not in LAYERS"));
        collect_imports(&path, &mut imports);
        imports.retain(|import| find_layer(import).is_some_and(|other| other < layer));
        upward_imports.extend(imports.into_iter().map(|import| format!("{module} -> {import}")));
    }
    let expected = EXCEPTIONS.iter().map(|(module, import)| format!("{module} -> {import}"));
    assert_eq!(upward_imports, expected.collect());
}
