//! Commands and categories of Redis 8 that this server lacks.
//!
//! A rule that names one allows and forbids nothing, but is accepted, so that Redis's users load.

const COMMANDS: &str = "\
    arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget \
    armset arnext arop arring arscan arseek arset vadd vcard vdim vemb vgetattr vinfo \
    vismember vlinks vrandmember vrange vrem vsetattr vsim";
const MODULE_CATEGORIES: &str = "@cms @cuckoo @json @search @tdigest @timeseries @topk";
const MODULE_PREFIXES: &str = "cf. cms. ft. json. tdigest. topk. ts.";

/// Takes a command's name, or a category's with its `@`, in any case.
pub fn is_absent(name: &[u8]) -> bool {
    let name = name.to_ascii_lowercase();
    let words = |list: &'static str| list.split(' ').map(str::as_bytes);
    words(COMMANDS).chain(words(MODULE_CATEGORIES)).any(|known| known == name)
        || (name.iter().all(u8::is_ascii_graphic)
            && words(MODULE_PREFIXES).any(|prefix| name.starts_with(prefix)))
}
