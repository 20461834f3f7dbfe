"""DICOM whole slide instances, with frames of 128 pixels."""

from functools import partial

import imagecodecs
import numpy as np
from pydicom import Dataset, encaps, uid
from pydicom.dataset import FileMetaDataset

_JFIF = b"\xff\xe0\x00\x10JFIF\0\1\1\0\0\1\0\1\0\0"


def rgb_jpeg_with_jfif(tile):
    """Components that are red, green and blue, under the marker that says they are YCbCr."""
    stream = imagecodecs.jpeg8_encode(
        tile, level=95, colorspace="rgb", outcolorspace="rgb", subsampling="444"
    )
    return stream[:2] + _JFIF + stream[stream.index(b"\xff\xdb") :]


_jpeg = partial(imagecodecs.jpeg8_encode, level=90)
CODECS = {
    "jpeg": (uid.JPEGBaseline8Bit, "YBR_FULL_422", _jpeg),
    "rgb jpeg with jfif": (uid.JPEGBaseline8Bit, "RGB", rgb_jpeg_with_jfif),
    "ycbcr jpeg called rgb": (uid.JPEGBaseline8Bit, "RGB", partial(_jpeg, subsampling="444")),
    "jpeg2000": (uid.JPEG2000Lossless, "YBR_RCT", partial(imagecodecs.jpeg2k_encode, codecformat="j2k")),
    "jpeg-ls": (uid.JPEGLSLossless, "RGB", imagecodecs.jpegls_encode),
    "none": (uid.ExplicitVRLittleEndian, "RGB", np.ndarray.tobytes),
}


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def write_instance(
    path,
    planes,
    mpp=1.0,
    codec="jpeg",
    table="basic",
    order=None,
    share=slice(None),
    origin=(0, 0),
    **elements,
):
    """`order` picks the frames of a sparse instance, and `share` those of one file of a concatenation."""
    syntax, colours, encode = CODECS[codec]
    height, width = planes[0].shape[:2]
    padded = np.pad(planes, ((0, 0), (0, -height % 128), (0, -width % 128), (0, 0)), "edge")
    places = list(np.ndindex(len(planes), padded.shape[1] // 128, padded.shape[2] // 128))
    places = [(z, 128 * row, 128 * column) for z, row, column in places[order or slice(None)][share]]
    frames = [encode(np.ascontiguousarray(padded[z, y : y + 128, x : x + 128])) for z, y, x in places]
    measures = item(PixelSpacing=[round(mpp / 1000, 9)] * 2, SliceThickness=0.001, SpacingBetweenSlices=0.002)
    corner = item(XOffsetInSlideCoordinateSystem=origin[0], YOffsetInSlideCoordinateSystem=origin[1])
    bits = 8 * padded.itemsize
    dataset = item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid.generate_uid(entropy_srcs=[path.name]),
        StudyInstanceUID="1.2",
        SeriesInstanceUID="1.2.3",
        FrameOfReferenceUID="1.2.0",
        Modality="SM",
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        Rows=128,
        Columns=128,
        TotalPixelMatrixRows=height,
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixFocalPlanes=len(planes),
        TotalPixelMatrixOriginSequence=[corner],
        ImageOrientationSlide=[0, -1, 0, -1, 0, 0],
        ImagedVolumeWidth=width * mpp / 1000,
        ImagedVolumeHeight=height * mpp / 1000,
        ImagedVolumeDepth=1,
        FocusMethod="AUTO",
        ExtendedDepthOfField="NO",
        NumberOfOpticalPaths=1,
        OpticalPathSequence=[item(OpticalPathIdentifier="1")],
        SamplesPerPixel=3,
        PhotometricInterpretation=colours,
        PlanarConfiguration=0,
        BitsAllocated=bits,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=0,
        NumberOfFrames=len(frames),
        DimensionOrganizationType="TILED_SPARSE" if order else "TILED_FULL",
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[measures])],
    )
    dataset.update(elements)
    if order:
        positions = [
            item(
                RowPositionInTotalImagePixelMatrix=y + 1,
                ColumnPositionInTotalImagePixelMatrix=x + 1,
                ZOffsetInSlideCoordinateSystem=2 * z,
            )
            for z, y, x in places
        ]
        dataset.PerFrameFunctionalGroupsSequence = [item(PlanePositionSlideSequence=[p]) for p in positions]
    if codec == "none":
        dataset.PixelData = b"".join(frames)
    elif table == "extended":
        dataset.PixelData, dataset.ExtendedOffsetTable, dataset.ExtendedOffsetTableLengths = (
            encaps.encapsulate_extended(frames)
        )
    else:
        dataset.PixelData = encaps.encapsulate(frames, has_bot=table == "basic")
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_concatenation(folder, planes, cuts, **options):
    """One level in several files, which are named against their order. `cuts` are numbers of frames."""
    return [
        write_instance(
            folder / f"part-{9 - number}.dcm",
            planes,
            share=slice(first, last),
            ConcatenationUID="1.2.3.100",
            SOPInstanceUIDOfConcatenationSource="1.2.3.101",
            InConcatenationNumber=number + 1,
            InConcatenationTotalNumber=len(cuts) + 1,
            ConcatenationFrameOffsetNumber=first,
            **options,
        )
        for number, (first, last) in enumerate(zip([0, *cuts], [*cuts, None], strict=True))
    ]
