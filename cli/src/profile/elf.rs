//! A program or library: where its debugging information is, and its functions by their places in
//! its file.

use std::fs::File;
use std::io::{Cursor, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use framehop::ExplicitModuleSectionInfo;
use object::{
    Architecture, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable, ReadCache,
    ReadRef, RelocationFlags, RelocationTarget, SymbolKind, elf,
};
use serde::{Deserialize, Serialize};
use vpapi::internal::perf_data::is_same_inode;

/// The most that the symbols in `.gnu_debugdata` may unpack to.
const MAX_UNPACKED: usize = 64 << 20;
const PLT_ENTRY: u64 = 16;
const CHANGED: &str = "it has changed since the recording, or the job saw another file there";

/// What tells the file that was sampled from another at its path.
pub struct Identity<'a> {
    /// Empty if it has none.
    pub build_id: &'a str,
    /// For a file without a build id.
    pub inode: Option<u64>,
    /// A process that had it mapped, and may still be running.
    pub process: u32,
}

/// A function's bytes in its file, and its symbol.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
    pub symbol: String,
}

/// For each segment that is loaded: its address, and its offset and size in the file.
#[derive(Clone)]
pub struct Segments(Vec<(u64, (u64, u64))>);

impl Segments {
    pub fn offset(&self, address: u64) -> Option<u64> {
        self.0.iter().find_map(|&(first, (offset, size))| {
            offset.checked_add(address.checked_sub(first).filter(|&into| into < size)?)
        })
    }

    pub fn address(&self, offset: u64) -> Option<u64> {
        self.0.iter().find_map(|&(address, (first, size))| {
            address.checked_add(offset.checked_sub(first).filter(|&into| into < size)?)
        })
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// The entry of `perf buildid-cache` for a build id.
pub fn perf_cache(build_id: &str) -> Option<PathBuf> {
    let (folder, name) = build_id.split_at_checked(2)?;
    Some(std::env::home_dir()?.join(format!(".debug/.build-id/{folder}/{name}")))
}

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// The bytes of an ELF file, which are read when they are needed.
struct Data(ReadCache<Box<dyn Source>>);

impl Data {
    /// A recording can name any path, and reading a pipe or a device might never end.
    fn open(path: &Path) -> Result<Self, String> {
        match (path.metadata(), || File::open(path)) {
            (Ok(file), _) if !file.is_file() || file.len() == 0 => Err("it is no program".into()),
            (_, open) => Ok(Self(ReadCache::new(Box::new(
                open().map_err(|error| error.kind().to_string())?,
            )))),
        }
    }

    fn of(bytes: Vec<u8>) -> Self {
        Self(ReadCache::new(Box::new(Cursor::new(bytes))))
    }

    fn parse(&self) -> Result<object::File<'_, &ReadCache<Box<dyn Source>>>, String> {
        object::File::parse(&self.0).or(Err("it is not in ELF format".into()))
    }

    fn build_id(&self) -> Result<String, String> {
        Ok(hex(self
            .parse()?
            .build_id()
            .ok()
            .flatten()
            .unwrap_or_default()))
    }

    /// Itself, if it has this build id or none is asked for. perf pads short ones with zeroes.
    fn having(self, build_id: &str) -> Result<Self, String> {
        let actual = self.build_id()?;
        let is_padding = |rest: &str| rest.bytes().all(|digit| digit == b'0');
        let is_same = !actual.is_empty() && build_id.strip_prefix(&actual).is_some_and(is_padding);
        if build_id.is_empty() || is_same {
            Ok(self)
        } else {
            Err(CHANGED.into())
        }
    }
}

pub struct Elf {
    data: Data,
    /// `None` for one that is in memory.
    path: Option<PathBuf>,
    /// Its separate debugging information.
    debug: Option<(PathBuf, Data)>,
}

impl Elf {
    /// The file at `path` under `root`, or as its process sees it, or else perf's copy of it.
    pub fn open(root: &Path, path: &Path, identity: &Identity) -> Result<Self, String> {
        let build_id = identity.build_id;
        let open = |path: PathBuf| Ok::<_, String>((Data::open(&path)?.having(build_id)?, path));
        let mapped = |root: &Path| {
            let path = under(root, path);
            match (identity.inode, path.metadata()) {
                (Some(inode), Ok(file)) if !is_same_inode(file.ino(), inode) => Err(CHANGED.into()),
                _ => open(path),
            }
        };
        let of_process = |why| {
            if build_id.is_empty() && identity.inode.is_none() {
                return Err(why);
            }
            mapped(format!("/proc/{}/root", identity.process).as_ref()).or(Err(why))
        };
        let cached = |why| {
            let copy = |name| open(perf_cache(build_id)?.join(name)).ok();
            ["elf", "vdso", ""].into_iter().find_map(copy).ok_or(why)
        };
        let (data, found) = mapped(root).or_else(of_process).or_else(cached)?;
        let debug = separate(root, path, &data);
        Ok(Self {
            data,
            path: Some(found),
            debug,
        })
    }

    pub fn of(bytes: Vec<u8>, build_id: &str) -> Result<Self, String> {
        let data = Data::of(bytes).having(build_id)?;
        Ok(Self {
            data,
            path: None,
            debug: None,
        })
    }

    pub fn build_id(&self) -> Option<String> {
        self.data.build_id().ok()
    }

    /// Whether the file has `bytes` at `offset`.
    pub fn has_at(&self, offset: u64, bytes: &[u8]) -> bool {
        (&self.data.0).read_bytes_at(offset, bytes.len() as u64) == Ok(bytes)
    }

    /// The file's bytes in this range, as far as it has them.
    pub fn bytes(&self, range: Range<u64>) -> Option<&[u8]> {
        let end = range.end.min((&self.data.0).len().ok()?);
        (&self.data.0)
            .read_bytes_at(range.start, end.checked_sub(range.start)?)
            .ok()
    }

    pub fn architecture(&self) -> Option<Architecture> {
        Some(self.data.parse().ok()?.architecture())
    }

    pub fn segments(&self) -> Segments {
        let file = self.data.parse();
        let segments = file.iter().flat_map(|file| file.segments());
        Segments(
            segments
                .map(|segment| (segment.address(), segment.file_range()))
                .collect(),
        )
    }

    /// The file that has its DWARF, and the one that holds what `dwz` found in several.
    pub fn dwarf_files(&self, root: &Path) -> Option<(&Path, Option<PathBuf>)> {
        let program = self.path.iter().map(|path| (path, &self.data));
        let separate = self.debug.iter().map(|(path, data)| (path, data));
        program.chain(separate).find_map(|(path, data)| {
            let file = data.parse().ok()?;
            file.section_by_name(".debug_info")?;
            let shared = file
                .gnu_debugaltlink()
                .ok()
                .flatten()
                .and_then(|(name, id)| {
                    let name = Path::new(str::from_utf8(name).ok()?);
                    let folder = if name.is_absolute() {
                        root
                    } else {
                        path.parent()?
                    };
                    let shared = under(folder, name);
                    Data::open(&shared)
                        .ok()?
                        .having(&hex(id))
                        .ok()
                        .and(Some(shared))
                });
            Some((path.as_path(), shared))
        })
    }

    /// Its call frame information, if it has any.
    pub fn call_frames(&self) -> Option<ExplicitModuleSectionInfo<Vec<u8>>> {
        let file = self.data.parse().ok()?;
        let range = |name| {
            let section = file.section_by_name(name)?;
            Some(section.address()..section.address().checked_add(section.size())?)
        };
        let bytes = |data: &Data, name| {
            let file = data.parse().ok()?;
            Some(
                file.section_by_name(name)?
                    .uncompressed_data()
                    .ok()?
                    .into_owned(),
            )
        };
        let separate = || bytes(&self.debug.as_ref()?.1, ".debug_frame");
        let debug_frame = bytes(&self.data, ".debug_frame").or_else(separate);
        let sections = ExplicitModuleSectionInfo {
            text_svma: range(".text"),
            got_svma: range(".got"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame_hdr_svma: range(".eh_frame_hdr"),
            eh_frame: bytes(&self.data, ".eh_frame"),
            eh_frame_hdr: bytes(&self.data, ".eh_frame_hdr"),
            debug_frame,
            ..ExplicitModuleSectionInfo::default()
        };
        (sections.eh_frame.is_some() || sections.debug_frame.is_some()).then_some(sections)
    }

    /// Its functions, in order.
    pub fn functions(&self) -> Vec<Extent> {
        let segments = self.segments();
        let packed = self.packed_symbols();
        let sources = [
            Some(&self.data),
            self.debug.as_ref().map(|(_, data)| data),
            packed.as_ref(),
        ];
        let files: Vec<_> = sources
            .into_iter()
            .flatten()
            .flat_map(Data::parse)
            .collect();
        let symbols = (files
            .iter()
            .flat_map(|file| file.symbols().chain(file.dynamic_symbols())))
        .filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
        let mut found: Vec<_> = symbols
            .filter_map(|symbol| {
                let name = String::from_utf8_lossy(symbol.name_bytes().ok()?).into_owned();
                // Of a function's aliases, the public one has the fewest underscores.
                let underscores = name.len() - name.trim_start_matches('_').len();
                let rank = (symbol.size() == 0, symbol.is_local(), underscores);
                Some((
                    segments.offset(symbol.address())?,
                    rank,
                    name,
                    symbol.size(),
                ))
            })
            .collect();
        let stubs = self.stubs().into_iter().flatten();
        found.extend(stubs.filter_map(|(address, name)| {
            Some((segments.offset(address)?, (false, true, 0), name, PLT_ENTRY))
        }));
        found.sort_unstable();
        found.dedup_by_key(|symbol| symbol.0);
        let extents = found.into_iter().map(|(start, _, symbol, size)| Extent {
            start,
            end: start.saturating_add(size),
            symbol,
        });
        // Code after a symbol without a size may be anyone's, so it gets no name.
        extents.filter(|extent| extent.start < extent.end).collect()
    }

    /// The symbols that Fedora and RHEL leave in a stripped file, as MiniDebugInfo.
    fn packed_symbols(&self) -> Option<Data> {
        let file = self.data.parse().ok()?;
        let mut packed = file.section_by_name(".gnu_debugdata")?.data().ok()?;
        let mut unpacked = Cursor::new(vec![0; MAX_UNPACKED].into_boxed_slice());
        lzma_rs::xz_decompress(&mut packed, &mut unpacked).ok()?;
        Some(Data::of(unpacked.into_inner().into()))
    }

    /// The entries of the procedure linkage table, if it has one for each jump slot and no others.
    fn stubs(&self) -> Option<Vec<(u64, String)>> {
        let file = self.data.parse().ok()?;
        let (kind, header) = match file.architecture() {
            Architecture::X86_64 => (elf::R_X86_64_JUMP_SLOT, PLT_ENTRY),
            Architecture::Aarch64 => (elf::R_AARCH64_JUMP_SLOT, 2 * PLT_ENTRY),
            _ => return None,
        };
        let table = file.dynamic_symbol_table()?;
        let slots = file
            .dynamic_relocations()?
            .filter_map(
                |(slot, relocation)| match (relocation.flags(), relocation.target()) {
                    (RelocationFlags::Elf { r_type }, RelocationTarget::Symbol(index))
                        if r_type == kind =>
                    {
                        Some((slot, table.symbol_by_index(index).ok()?.name().ok()?))
                    }
                    _ => None,
                },
            );
        let mut slots: Vec<_> = slots.collect();
        slots.sort_unstable();
        let second = file.section_by_name(".plt.sec").map(|section| (section, 0));
        let (section, header) = second.or_else(|| Some((file.section_by_name(".plt")?, header)))?;
        let addresses =
            (0..).map(|index| section.address().wrapping_add(header + index * PLT_ENTRY));
        let names = slots.iter().map(|(_, name)| format!("{name}@plt"));
        (section.size() == header + slots.len() as u64 * PLT_ENTRY)
            .then(|| addresses.zip(names).collect())
    }
}

/// The debugging information of the file at `path`, from the places where gdb and perf look.
fn separate(root: &Path, path: &Path, data: &Data) -> Option<(PathBuf, Data)> {
    let build_id = data.build_id().ok()?;
    let debug = root.join("usr/lib/debug");
    let link = data.parse().ok()?.gnu_debuglink().ok().flatten();
    let mut places = Vec::new();
    if let Some((folder, name)) = build_id.split_at_checked(2) {
        places.push(debug.join(format!(".build-id/{folder}/{name}.debug")));
        places.extend(perf_cache(&build_id).map(|entry| entry.join("debug")));
        places.push(under(&debug, path));
        places.push(under(
            &debug,
            Path::new(&format!("{}.debug", path.display())),
        ));
    }
    if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
        let folders = [
            under(root, folder),
            under(root, folder).join(".debug"),
            under(&debug, folder),
        ];
        places.extend(folders.map(|folder| folder.join(&*String::from_utf8_lossy(name))));
    }
    places
        .into_iter()
        .filter(|place| *place != under(root, path))
        .find_map(|place| {
            let found = Data::open(&place).ok()?.having(&build_id).ok()?;
            let checksum = || {
                Some(crc32fast::hash(
                    (&found.0).read_bytes_at(0, (&found.0).len().ok()?).ok()?,
                ))
            };
            (!build_id.is_empty() || checksum()? == link?.1).then_some((place, found))
        })
}
