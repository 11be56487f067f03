//! `rutile check`: verifies a snapshot, a journal or Redis's AOF by loading it as the server would,
//! and repairs or converts it on request.

use std::error::Error;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use crate::config::{self, Config};
use crate::db::ServerHandle;
use crate::formats::disk::{Cursor, Directory, TempFile};
use crate::formats::journal::Store;
use crate::formats::{Corruption, redis_aof};
use crate::persistence::files::Journal;
use crate::persistence::{Dataset, Source, replay, snapshot};

const USAGE: &str = "\
Usage: rutile check PATH [--fix] [--to-rdb FILE] [--directive value ...]

PATH is an RDB file, a journal's directory or manifest, or Redis's AOF (directory, manifest or
single file). The exit status is 0 if it is sound, and 1 if not.

  --fix          cut a journal or AOF before its first damage, keeping a copy of the original
  --to-rdb FILE  write the data as an RDB file, which Redis and Valkey can load

Directives such as --databases apply as they would to the server.";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Creates an offline server.
pub type OfflineServerFactory = fn(Config) -> std::io::Result<ServerHandle>;

enum Target {
    Rdb(PathBuf),
    Journal { directory: PathBuf, stem: String },
    RedisAof(Vec<PathBuf>),
}

/// `args` are the arguments after `check`.
pub fn run_command(args: &[OsString], offline: OfflineServerFactory) -> ExitCode {
    let Some((path, options)) =
        args.split_first().filter(|(path, _)| !path.as_encoded_bytes().starts_with(b"-"))
    else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    match run(path.as_ref(), options, offline) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run(path: &Path, options: &[OsString], offline: OfflineServerFactory) -> Result<()> {
    let (mut fixes, mut output, mut directives) = (false, None, Vec::new());
    let mut options = options.iter();
    while let Some(option) = options.next() {
        match option.to_str() {
            Some("--fix") => fixes = true,
            Some("--to-rdb") => {
                output = Some(Path::new(options.next().ok_or("--to-rdb needs a file")?))
            }
            _ => directives.push(option.clone()),
        }
    }
    let shared = &Arc::new(offline(config::from_args(&directives)?)?);
    let target = fs::canonicalize(path).map_err(Box::from).and_then(identify_target);
    let mut dataset = match target.map_err(|error| format!("{}: {error}", path.display()))? {
        Target::Rdb(path) => check_rdb(shared, &path)?,
        Target::Journal { directory, stem } => check_journal(shared, &directory, &stem, fixes)?,
        Target::RedisAof(files) => check_stock_aof(shared, &files, fixes)?,
    };
    println!("{} is sound: {} keys", path.display(), dataset.key_count());
    output.map_or(Ok(()), |output| write_rdb(shared, &mut dataset, output))
}

fn identify_target(path: PathBuf) -> Result<Target> {
    if path.is_dir() {
        let entries = fs::read_dir(&path)?.map(|entry| entry.map(|entry| entry.path()));
        let mut manifests = entries.collect::<std::io::Result<Vec<_>>>()?;
        manifests.retain(|path| path.extension().is_some_and(|extension| extension == "manifest"));
        let is_journal_file =
            |path: &PathBuf| path.to_string_lossy().ends_with(Store::MANIFEST_SUFFIX);
        if manifests.iter().any(is_journal_file) {
            manifests.retain(is_journal_file);
        }
        let [manifest] = manifests
            .try_into()
            .map_err(|all: Vec<_>| format!("it holds {} manifests, not one", all.len()))?;
        return identify_target(manifest);
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(match name.rsplit_once(".rutile.") {
        Some((stem, rest)) if !rest.ends_with(".rdb") => {
            Target::Journal { stem: stem.to_owned(), directory: path.with_file_name("") }
        }
        _ if name.ends_with(".manifest") => Target::RedisAof(redis_aof::files_in(&path)?),
        _ if name.ends_with(".aof") => Target::RedisAof(vec![path]),
        _ => Target::Rdb(path),
    })
}

fn check_rdb(shared: &Arc<ServerHandle>, path: &Path) -> Result<Dataset> {
    let (bytes, name) =
        (Cursor::new(Arc::new(fs::File::open(path)?), 0).buffered(), &path.display().to_string());
    let loaded =
        Dataset::load(shared, Source { bytes, name, expired_by_ms: 0, progress: &0.into() });
    let (mut dataset, _) =
        loaded.map_err(|corruption| format!("{corruption}\nAn RDB file cannot be repaired."))?;
    dataset.install_functions(shared, name)?;
    Ok(dataset)
}

fn check_journal(
    shared: &Arc<ServerHandle>,
    directory: &Path,
    stem: &str,
    fixes: bool,
) -> Result<Dataset> {
    let (mut locked, mut unlocked);
    let store = if fixes {
        locked = Journal::open(directory, stem)?;
        &mut locked.store
    } else {
        unlocked = Store::open(Arc::new(Directory::at(directory)), stem)?;
        &mut unlocked
    };
    store
        .manifest()
        .ok_or_else(|| format!("{} is missing", store.disk.describe(&store.manifest_name())))?;
    let (dataset, journal_end) = replay::replay_journal(shared, store, &0.into())?;
    for tail in &journal_end.tails {
        println!(
            "{}: the {} bytes from offset {} are not part of a whole batch",
            tail.file, tail.bytes, tail.offset
        );
    }
    if fixes && (journal_end.corruption.is_some() || !journal_end.tails.is_empty()) {
        let kept = find_unused_name(directory);
        fs::create_dir(&kept)?;
        // Repair replaces only the manifest, and files are never edited, so hard links are safe as
        // copies.
        for name in store.data_files().into_iter().chain([store.manifest_name()]) {
            let (from, to) = (directory.join(&name), kept.join(&name));
            if from.exists() {
                fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
            }
        }
        store.truncate(&journal_end.ends, None)?;
        println!(
            "Cut the journal after batch {}. The original is in {}",
            journal_end.last,
            kept.display()
        );
    } else if let Some(corruption) = journal_end.corruption {
        return Err(unrepaired_error(&corruption));
    }
    Ok(dataset)
}

fn check_stock_aof(shared: &Arc<ServerHandle>, files: &[PathBuf], fixes: bool) -> Result<Dataset> {
    let (dataset, cut) = replay::replay_redis_aof(shared, files, &0.into(), |_, _| true)?;
    if let Some((corruption, last)) = cut.zip(files.last()) {
        if !fixes {
            return Err(unrepaired_error(&corruption));
        }
        let kept = find_unused_name(last);
        fs::copy(last, &kept).and_then(|_| fs::File::open(&kept)?.sync_all())?;
        let file = fs::File::options().write(true).open(last)?;
        file.set_len(corruption.offset).and_then(|()| file.sync_all())?;
        println!("{corruption}\nCut the file there. The original is {}", kept.display());
    }
    Ok(dataset)
}

fn unrepaired_error(corruption: &Corruption) -> Box<dyn Error> {
    format!("{corruption}\n--fix would keep all that comes before this.").into()
}

/// Returns an unused path next to `path`, for a backup of it.
fn find_unused_name(path: &Path) -> PathBuf {
    let path = path.components().as_path();
    let mut names = (1..).map(|number| path.with_added_extension(format!("before-fix-{number}")));
    names.find(|name| !name.exists()).unwrap_or_default()
}

fn write_rdb(shared: &Arc<ServerHandle>, dataset: &mut Dataset, path: &Path) -> Result<()> {
    let name = path.file_name().and_then(|name| name.to_str()).ok_or("--to-rdb needs a file")?;
    let (disk, temp_name) =
        (Directory::at(path.with_file_name("")), format!("temp-{}.rdb", std::process::id()));
    let temp_file = TempFile::create(&disk, &temp_name)?;
    dataset.with_context(shared, |cx| {
        snapshot::write_temp_file(&temp_file, |sink| snapshot::write_now(cx, sink))
    })?;
    temp_file.publish(name)?;
    println!("Wrote {}", path.display());
    Ok(())
}
