//! From an offset in a file to its function.
//!
//! `vpapi record` appends the sampled functions to the recording, where perf ignores them. So the
//! names survive a rebuild of the program, as between two recordings that are compared.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use vpapi::sampling::Mapping;

use super::dwarf::Dwarf;
use super::elf::{self, Elf, Extent, Identity};
use super::names::demangle;
use super::{file, symbol_maps};

pub const KERNEL: &str = "[kernel.kallsyms]";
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
    /// For a file without a build id, if the recording has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inode: Option<u64>,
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
    /// The first that mapped it.
    process: u32,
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
    is_fresh: bool,
    appended: HashMap<FileVersion, Vec<Extent>>,
    images: Vec<Image>,
    numbers: HashMap<FileVersion, usize>,
    kernel: Option<usize>,
    /// The build id of the recording's vDSO. The kernel does not record it, so the appendix has it.
    vdso_id: Option<String>,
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

fn running_vdso(build_id: &str) -> Option<Elf> {
    Elf::of(symbol_maps::vdso()?, build_id).ok()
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
            vdso_id: None,
            places: FxHashMap::default(),
            used: BTreeSet::new(),
            numbered: FxHashMap::default(),
            functions: Vec::new(),
            warnings: BTreeSet::new(),
        }
    }

    /// For a recording that is being made on this machine, or has just been.
    pub fn of_this_machine() -> Self {
        Self {
            is_fresh: true,
            vdso_id: running_vdso("").and_then(|vdso| vdso.build_id()),
            ..Self::new(Path::new("/"))
        }
    }

    /// Begins a recording. It may be another machine's, so no image of an earlier one is its own.
    pub fn add_appendix(&mut self, recording: &File) {
        self.appended = appendix(recording).into_iter().flatten().collect();
        if !self.is_fresh {
            let vdso = self.appended.keys().find(|version| version.path == VDSO);
            self.vdso_id = vdso.map(|version| version.build_id.clone());
        }
        self.numbers.clear();
        self.kernel = None;
        self.places.clear();
        for image in &mut self.images {
            image.names = None;
        }
    }

    /// The index of a mapping's file among the images, and the mapping with its offsets in that
    /// file. `None` for the kernel's.
    pub fn add_mapping(
        &mut self,
        process: u32,
        mut mapping: Mapping,
        inode: Option<u64>,
    ) -> Option<(Mapping, usize)> {
        let name = mapping.path.to_string_lossy();
        let mut build_id = elf::hex(&mapping.build_id);
        if name == VDSO && build_id.is_empty() {
            build_id = self.vdso_id.clone().unwrap_or_default();
        }
        if process == NO_PROCESS {
            if name.strip_prefix(KERNEL) == Some("_text") {
                let kind = Kind::Kernel(Some(mapping.offset));
                self.kernel = Some(self.image(KERNEL.as_ref(), build_id, None, kind, process));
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
                mapping.path = format!("/tmp/perf-{process}.map").into();
                mapping.offset = mapping.start;
                Kind::Jit
            }
            _ if name == VDSO || name.starts_with('/') => Kind::Elf,
            _ => Kind::Nameless,
        };
        let inode =
            inode.filter(|&inode| inode != 0 && build_id.is_empty() && matches!(kind, Kind::Elf));
        let image = self.image(&mapping.path, build_id, inode, kind, process);
        Some((mapping, image))
    }

    fn image(
        &mut self,
        path: &Path,
        build_id: String,
        inode: Option<u64>,
        kind: Kind,
        process: u32,
    ) -> usize {
        let version = FileVersion {
            path: path.to_string_lossy().into(),
            build_id,
            inode,
        };
        *self.numbers.entry(version.clone()).or_insert_with(|| {
            self.images.push(Image {
                version,
                path: path.into(),
                kind,
                process,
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
        let image = (self.kernel).unwrap_or_else(|| {
            self.image(
                KERNEL.as_ref(),
                String::new(),
                None,
                Kind::Kernel(None),
                NO_PROCESS,
            )
        });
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
            .partition_point(|extent| extent.start <= offset)
            .checked_sub(1);
        let extent = extent.filter(|&index| offset < extents[index].end);
        self.used.extend(extent.map(|extent| (image, extent)));
        let (name, file) = match (extent, *kind) {
            (Some(index), _) => (demangle(&extents[index].symbol), last_part(path)),
            (None, Kind::Kernel(_)) => ("[kernel]".into(), String::new()),
            (None, Kind::Nameless) => (last_part(path), String::new()),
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
        let Image {
            version,
            path,
            process,
            ..
        } = &self.images[image];
        if version.path == VDSO
            && !version.build_id.is_empty()
            && let Some(vdso) = running_vdso(&version.build_id)
        {
            return Ok(vdso);
        }
        let identity = Identity {
            build_id: &version.build_id,
            // Files under another root are copies, for which the user vouches.
            inode: if self.root == Path::new("/") {
                version.inode
            } else {
                None
            },
            process: *process,
        };
        Elf::open(self.root, path, &identity)
    }

    pub fn is_vdso(&self, image: usize) -> bool {
        self.images[image].version.path == VDSO
    }

    /// Whether an image only stands for a state, such as `[blocked: read]`.
    pub fn is_stand_in(&self, image: usize) -> bool {
        matches!(self.images[image].kind, Kind::Nameless)
    }

    /// The file of an image.
    pub fn code(&self, image: usize) -> Option<Elf> {
        match self.images[image].kind {
            Kind::Elf => self.elf(image).ok(),
            _ => None,
        }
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
        // An appendix may name a file without its inode.
        let by_path = FileVersion {
            inode: None,
            ..version.clone()
        };
        let appended =
            (self.appended.remove(version)).or_else(|| self.appended.get(&by_path).cloned());
        let mut dwarf = None;
        let found = match *kind {
            Kind::Nameless => Ok(Vec::new()),
            Kind::Kernel(None) if !self.is_fresh => Ok(Vec::new()),
            Kind::Kernel(text) => symbol_maps::kernel(self.root, &version.build_id, text),
            Kind::Jit => symbol_maps::jit(&elf::under(self.root, path)).map_err(|why| {
                let files = self.images.iter().map(|image| last_part(&image.path));
                format!("{why}; {}", symbol_maps::how_to_get_a_map(files))
            }),
            Kind::Elf => self.elf(image).map(|elf| {
                dwarf = (self.detail != Detail::Symbols)
                    .then(|| Dwarf::open(&elf, self.root))
                    .flatten();
                elf.functions()
            }),
        };
        let extents = match (found, appended) {
            (Ok(found), Some(appended)) if version.build_id.is_empty() => {
                let is_found = |extent| found.binary_search(extent).is_ok();
                if dwarf.is_some() && !appended.iter().all(is_found) {
                    dwarf = None;
                }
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
        let mut used: Vec<_> = versions.zip(used).collect();
        used.retain(|(version, extents)| !extents.is_empty() || version.path == VDSO);
        let json = serde_json::to_vec(&used).unwrap_or_default();
        [&json, &(json.len() as u64).to_le_bytes()[..], APPENDIX].concat()
    }
}
