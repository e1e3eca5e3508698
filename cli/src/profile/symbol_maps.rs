//! Names of code that is in no file: the kernel, its vDSO, and what JIT compilers make.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use super::elf::{Extent, hex, perf_cache};

fn number(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// The kernel's functions by their addresses. Every boot moves them, so `text` is where `_text`
/// must be, unless the recording has just been made.
pub fn kernel(root: &Path, build_id: &str, text: Option<u64>) -> Result<Vec<Extent>, String> {
    let notes = hex(&fs::read(root.join("sys/kernel/notes")).unwrap_or_default());
    let running = notes.contains(build_id).then(|| root.join("proc/kallsyms"));
    let cached = perf_cache(build_id).map(|entry| entry.join("kallsyms"));
    let read = |path| kallsyms(&fs::read_to_string(path).ok()?, text);
    let why = "the kernel has been restarted, or kernel.kptr_restrict hides its addresses";
    running
        .into_iter()
        .chain(cached)
        .find_map(read)
        .ok_or(why.into())
}

fn kallsyms(list: &str, text: Option<u64>) -> Option<Vec<Extent>> {
    let symbols = list.lines().filter_map(|line| {
        let mut words = line.split_ascii_whitespace();
        Some((number(words.next()?)?, words.next()?, words.next()?))
    });
    let mut symbols: Vec<_> = symbols.filter(|symbol| symbol.0 != 0).collect();
    let running_text = symbols.iter().find(|symbol| symbol.2 == "_text");
    if symbols.is_empty() || (text.is_some() && running_text.map(|symbol| symbol.0) != text) {
        return None;
    }
    // Of the names at one address perf takes the last.
    symbols.sort_by_key(|symbol| symbol.0);
    let extents = symbols
        .windows(2)
        .filter(|pair| pair[0].0 < pair[1].0 && "tTwW".contains(pair[0].1));
    let extents = extents.map(|pair| Extent {
        start: pair[0].0,
        end: pair[1].0,
        symbol: pair[0].2.into(),
    });
    Some(extents.collect())
}

/// The functions in a `perf-PID.map`. Anyone can write to its folder, so only root's and our own
/// are believed.
pub fn jit(path: &Path) -> Result<Vec<Extent>, String> {
    let file = path.metadata().map_err(|error| error.kind().to_string())?;
    if !file.is_file() || ![0, rustix::process::geteuid().as_raw()].contains(&file.uid()) {
        return Err("it is another user's, or no regular file".into());
    }
    let bytes = fs::read(path).map_err(|error| error.kind().to_string())?;
    let extent = |line: &str| {
        let (start, rest) = line.trim().split_once(char::is_whitespace)?;
        let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
        Some(Extent {
            start: number(start)?,
            end: number(start)?.checked_add(number(size)?)?,
            symbol: name.trim_start().into(),
        })
    };
    // A later line replaces an earlier one for the same address.
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let mut extents: Vec<_> = text.lines().rev().filter_map(extent).collect();
    extents.sort_by_key(|extent| extent.start);
    extents.dedup_by_key(|extent| extent.start);
    Ok(extents)
}

/// How the files of some JIT compilers begin, and what makes each write a `perf-PID.map`.
const MAP_FLAGS: [(&str, &str); 9] = [
    (
        "libjvm",
        "run java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
    ),
    ("libnode", "run node with --perf-basic-prof"),
    ("node", "run node with --perf-basic-prof"),
    ("libcoreclr", "set DOTNET_PerfMapEnabled=1"),
    ("beam.", "run erl with +JPperf map"),
    ("libruby", "run ruby with --yjit-perf"),
    ("ruby", "run ruby with --yjit-perf"),
    ("libluajit", "build LuaJIT with -DLUAJIT_USE_PERFTOOLS"),
    ("luajit", "build LuaJIT with -DLUAJIT_USE_PERFTOOLS"),
];

/// Advice for a recording that has mapped these `files`, and code that none of them holds.
pub fn how_to_get_a_map(mut files: impl Iterator<Item = String>) -> &'static str {
    let flag = |file: String| MAP_FLAGS.iter().find(|(start, _)| file.starts_with(start));
    let found = files.find_map(flag);
    found.map_or("have the JIT compiler write a perf map", |(_, flag)| flag)
}

/// The running kernel's vDSO, which is an ELF file in every process's memory.
pub fn vdso() -> Option<Vec<u8>> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.ends_with("[vdso]"))?;
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    let start = number(start)?;
    let end = number(end)?;
    let mut bytes = vec![0; usize::try_from(end.checked_sub(start)?).ok()?];
    File::open("/proc/self/mem")
        .ok()?
        .read_exact_at(&mut bytes, start)
        .ok()
        .and(Some(bytes))
}

#[test]
fn the_kernels_names_are_used_only_where_it_has_not_moved() {
    let list = "ffff1000 T _text\nffff1000 T start\nffff1040 d data\nffff1080 t probe\t[ext4]\nffff10c0 B _end\n";
    let found = kallsyms(list, Some(0xffff_1000)).unwrap();
    let found: Vec<_> = (found
        .iter()
        .map(|extent| (&*extent.symbol, extent.end - extent.start)))
    .collect();
    assert_eq!(found, [("start", 0x40), ("probe", 0x40)]);
    assert_eq!(kallsyms(list, Some(0xffff_2000)), None);
    assert_eq!(kallsyms("0000 T _text\n0000 T start\n", None), None);
}

#[test]
fn a_jit_compiler_is_known_by_its_library() {
    let advice = |files: &[&str]| how_to_get_a_map(files.iter().map(|&file| file.to_owned()));
    assert!(advice(&["java", "libc.so.6", "libjvm.so"]).contains("DumpPerfMapAtExit"));
    assert!(advice(&["libnode.so.115"]).contains("--perf-basic-prof"));
}
