# MOVED
from augenc.data.dataset import Corpus as Corpus
from augenc.data.dataset import DataOptions as DataOptions
from augenc.data.dataset import Dataset as Dataset
from augenc.data.dataset import class_names as class_names
from augenc.data.dataset import reading_once as reading_once
from augenc.data.dataset import remembered as remembered
from augenc.data.samples import CachingReader as CachingReader
from augenc.data.samples import LazyReader as LazyReader
from augenc.data.samples import Reader as Reader
from augenc.data.samples import Samples as Samples
from augenc.data.samples import Skipped as Skipped
from augenc.data.samples import digest as digest
from augenc.data.samples import digest_of_parts as digest_of_parts
from augenc.data.target import UNLABELLED as UNLABELLED
from augenc.setup.names import natural_key as natural_key
