//! From an offset in a file to its function.
//!
//! `vpapi record` appends the sampled functions to the recording, where perf ignores them. So the
//! names survive a rebuild of the program, as between two recordings that are compared.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

use framehop::ExplicitModuleSectionInfo;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use vpapi::sampling::Mapping;

use super::dwarf::Dwarf;
use super::elf::{self, Elf, Extent, Segments};
use super::names::demangle;
use super::{file, symbol_maps};

const KERNEL: &str = "[kernel.kallsyms]";
const VDSO: &str = "[vdso]";
/// The process id of the kernel's mappings.
const NO_PROCESS: u32 = u32::MAX;

/// An appendix is JSON, then its length in eight bytes, then this, which ends in its version.
const APPENDIX: &[u8; 8] = b"VPAPISY1";

/// What a report calls a piece of code.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    pub name: String,
    /// The last part of its file's path.
    pub file: String,
}

/// How finely code is named.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Symbols,
    /// Also the functions that were inlined.
    Inlined,
    /// Those, each with its source line.
    Lines,
}

/// One version of one file.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct FileVersion {
    path: String,
    build_id: String,
}

#[derive(Clone, Copy)]
enum Kind {
    Elf,
    /// With the address of `_text`, if the recording has it.
    Kernel(Option<u64>),
    Jit,
    Nameless,
}

struct Image {
    version: FileVersion,
    path: PathBuf,
    kind: Kind,
    /// Read when a sample first needs them.
    names: Option<Names>,
}

struct Names {
    extents: Vec<Extent>,
    dwarf: Option<Dwarf>,
}

pub struct Symbols<'a> {
    root: &'a Path,
    pub detail: Detail,
    /// The recording has just been made, so the running kernel is the one that was sampled.
    pub is_fresh: bool,
    appended: HashMap<FileVersion, Vec<Extent>>,
    images: Vec<Image>,
    numbers: HashMap<FileVersion, usize>,
    kernel: Option<usize>,
    /// The functions at each offset of each image that has been asked for, and the extents there.
    places: FxHashMap<(usize, u64), Box<[usize]>>,
    used: BTreeSet<(usize, usize)>,
    numbered: FxHashMap<Function, usize>,
    pub functions: Vec<Function>,
    /// Why some files' code has no names.
    pub warnings: BTreeSet<String>,
}

fn appendix(recording: &File) -> Option<Vec<(FileVersion, Vec<Extent>)>> {
    let end = recording.metadata().ok()?.len().checked_sub(16)?;
    let tail = file::part(recording, end, 16)?;
    let length = u64::from_le_bytes(tail.strip_suffix(APPENDIX)?.try_into().ok()?);
    serde_json::from_slice(&file::part(recording, end.checked_sub(length)?, length)?).ok()
}

fn last_part(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

impl<'a> Symbols<'a> {
    /// Programs and libraries are looked for under `root`.
    pub fn new(root: &'a Path) -> Self {
        Self {
            root,
            detail: Detail::Symbols,
            is_fresh: false,
            appended: HashMap::new(),
            images: Vec::new(),
            numbers: HashMap::new(),
            kernel: None,
            places: FxHashMap::default(),
            used: BTreeSet::new(),
            numbered: FxHashMap::default(),
            functions: Vec::new(),
            warnings: BTreeSet::new(),
        }
    }

    /// Begins a recording. It may be another machine's, so no image of an earlier one is its own.
    pub fn add_appendix(&mut self, recording: &File) {
        self.appended = appendix(recording).into_iter().flatten().collect();
        self.numbers.clear();
        self.kernel = None;
        self.places.clear();
        self.images.iter_mut().for_each(|image| image.names = None);
    }

    /// The index of a mapping's file among the images, and the mapping with its offsets in that
    /// file. `None` for the kernel's.
    pub fn add_mapping(&mut self, process: u32, mut mapping: Mapping) -> Option<(Mapping, usize)> {
        let (name, build_id) = (mapping.path.to_string_lossy(), elf::hex(&mapping.build_id));
        if process == NO_PROCESS {
            if name.strip_prefix(KERNEL) == Some("_text") {
                let kind = Kind::Kernel(Some(mapping.offset));
                self.kernel = Some(self.image(KERNEL.as_ref(), build_id, kind));
            }
            return None;
        }
        let is_anonymous = [
            "//anon",
            "/anon_hugepage",
            "/dev/zero",
            "/memfd:",
            "[anon:",
            "[heap]",
        ];
        let kind = match &*name {
            _ if is_anonymous.iter().any(|start| name.starts_with(start)) => {
                (mapping.path, mapping.offset) =
                    (format!("/tmp/perf-{process}.map").into(), mapping.start);
                Kind::Jit
            }
            _ if name == VDSO || name.starts_with('/') => Kind::Elf,
            _ => Kind::Nameless,
        };
        let image = self.image(&mapping.path, build_id, kind);
        Some((mapping, image))
    }

    fn image(&mut self, path: &Path, build_id: String, kind: Kind) -> usize {
        let version = FileVersion {
            path: path.to_string_lossy().into(),
            build_id,
        };
        *self.numbers.entry(version.clone()).or_insert_with(|| {
            self.images.push(Image {
                version,
                path: path.into(),
                kind,
                names: None,
            });
            self.images.len() - 1
        })
    }

    /// The indices of the functions at `offset` in an image, from the outermost.
    pub fn at(&mut self, image: usize, offset: u64) -> &[usize] {
        if !self.places.contains_key(&(image, offset)) {
            let found = self.find(image, offset).into_iter();
            let found = found.map(|function| self.number(function)).collect();
            self.places.insert((image, offset), found);
        }
        &self.places[&(image, offset)]
    }

    /// Adds the kernel's function at `address`. Those without names count as one.
    pub fn push_kernel(&mut self, address: u64, stack: &mut Vec<usize>) {
        let image = (self.kernel)
            .unwrap_or_else(|| self.image(KERNEL.as_ref(), String::new(), Kind::Kernel(None)));
        self.kernel = Some(image);
        let function = self.at(image, address)[0];
        if stack.last() != Some(&function) || !self.functions[function].file.is_empty() {
            stack.push(function);
        }
    }

    fn find(&mut self, image: usize, offset: u64) -> Vec<Function> {
        let names = self.images[image]
            .names
            .take()
            .unwrap_or_else(|| self.load(image));
        let Image {
            path,
            kind,
            names: slot,
            ..
        } = &mut self.images[image];
        let Names { extents, dwarf } = slot.insert(names);
        let extent = extents
            .partition_point(|own| own.start <= offset)
            .checked_sub(1);
        let extent = extent.filter(|&index| offset < extents[index].end);
        self.used.extend(extent.map(|extent| (image, extent)));
        let (name, file) = match (extent, *kind) {
            (Some(index), _) => (demangle(&extents[index].symbol), last_part(path)),
            (None, Kind::Kernel(_)) => ("[kernel]".into(), String::new()),
            (None, Kind::Jit) => ("[anon]".into(), "anon".into()),
            (None, _) => (
                format!("[{}]", last_part(path).trim_matches(['[', ']'])),
                last_part(path),
            ),
        };
        let frames = dwarf
            .iter()
            .flat_map(|dwarf| dwarf.frames(offset))
            .enumerate();
        let functions = frames.map(|(depth, frame)| {
            let mut name = match frame.symbol {
                Some(symbol) if depth > 0 => demangle(&symbol) + " (inlined)",
                _ => name.clone(),
            };
            if let (Detail::Lines, Some((source, line))) = (self.detail, frame.line) {
                name += &format!(" {}:{line}", last_part(source.as_ref()));
            }
            Function {
                name,
                file: file.clone(),
            }
        });
        let functions: Vec<_> = functions.collect();
        if functions.is_empty() {
            vec![Function { name, file }]
        } else {
            functions
        }
    }

    /// The index of a stand-in function, for code that is in no file.
    pub fn named(&mut self, name: &str) -> usize {
        self.number(Function {
            name: name.into(),
            file: String::new(),
        })
    }

    fn number(&mut self, function: Function) -> usize {
        *self
            .numbered
            .entry(function)
            .or_insert_with_key(|function| {
                self.functions.push(function.clone());
                self.functions.len() - 1
            })
    }

    fn elf(&self, image: usize) -> Result<Elf, String> {
        let Image { version, path, .. } = &self.images[image];
        let is_known = self.is_fresh || !version.build_id.is_empty();
        let running = (version.path == VDSO && is_known)
            .then(symbol_maps::vdso)
            .flatten();
        let running = running.and_then(|bytes| Elf::of(bytes, &version.build_id).ok());
        running.map_or_else(|| Elf::open(self.root, path, &version.build_id), Ok)
    }

    /// What unwinding needs of an image.
    pub fn call_frames(
        &self,
        image: usize,
    ) -> Option<(Segments, ExplicitModuleSectionInfo<Vec<u8>>)> {
        let elf = matches!(self.images[image].kind, Kind::Elf)
            .then(|| self.elf(image))?
            .ok()?;
        Some((elf.segments(), elf.call_frames()?))
    }

    /// The file itself may have got debugging symbols since, but only a build id shows that it
    /// is still the one that was sampled.
    fn load(&mut self, image: usize) -> Names {
        let Image {
            version,
            path,
            kind,
            ..
        } = &self.images[image];
        let (appended, mut dwarf) = (self.appended.remove(version), None);
        let found = match *kind {
            Kind::Nameless => Ok(Vec::new()),
            Kind::Kernel(None) if !self.is_fresh => Ok(Vec::new()),
            Kind::Kernel(text) => symbol_maps::kernel(self.root, &version.build_id, text),
            Kind::Jit => symbol_maps::jit(&elf::under(self.root, path)),
            Kind::Elf => self.elf(image).map(|elf| {
                dwarf = (self.detail != Detail::Symbols)
                    .then(|| Dwarf::open(&elf, self.root))
                    .flatten();
                elf.functions()
            }),
        };
        let extents = match (found, appended) {
            (Ok(found), Some(appended)) if version.build_id.is_empty() => {
                dwarf.take_if(|_| !appended.iter().all(|own| found.binary_search(own).is_ok()));
                appended
            }
            (Ok(mut extents), appended) => {
                extents.extend(appended.into_iter().flatten());
                extents.sort_by_key(|extent| extent.start);
                extents.dedup_by_key(|extent| extent.start);
                extents
            }
            (Err(_), Some(appended)) => appended,
            (Err(_), None) if version.path == VDSO => Vec::new(),
            (Err(why), None) => {
                (self.warnings).insert(format!("no names from {}: {why}", version.path));
                Vec::new()
            }
        };
        if self.detail != Detail::Symbols && dwarf.is_none() && matches!(kind, Kind::Elf) {
            let cause = "its debugging information was not found (build with -g)";
            (self.warnings).insert(format!(
                "no lines or inlined functions from {}: {cause}",
                version.path
            ));
        }
        Names { extents, dwarf }
    }

    /// The functions that were asked for, in the form that [`Symbols::add_appendix`] finds.
    pub fn appendix(&self) -> Vec<u8> {
        let mut used = vec![Vec::new(); self.images.len()];
        for &(image, extent) in &self.used {
            let names = self.images[image].names.as_ref();
            used[image].extend(names.map(|names| &names.extents[extent]));
        }
        let versions = self.images.iter().map(|image| &image.version);
        let used: Vec<_> = versions.zip(used).filter(|own| !own.1.is_empty()).collect();
        let json = serde_json::to_vec(&used).unwrap_or_default();
        [&json, &(json.len() as u64).to_le_bytes()[..], APPENDIX].concat()
    }
}
