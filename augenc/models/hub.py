# MOVED
from augenc.models.published import WEIGHTS as WEIGHTS
from augenc.models.published import NoSuchFile as NoSuchFile
from augenc.models.published import cached_file as cached_file
from augenc.models.published import hub_file as hub_file
