"""Text recognition with RapidOCR, which takes no provider name.

pip install rapidocr
python examples/read_with_rapidocr.py [IMAGE]
"""

import sys

from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

import onnxruntime_ep_onednn


def sample_page() -> Image.Image:
    page = Image.new("RGB", (640, 200), "white")
    text = "The last ferry leaves at nine\nTickets are sold on board"
    ImageDraw.Draw(page).text((30, 40), text, "black", ImageFont.load_default(40), spacing=30)
    return page


def main() -> None:
    onnxruntime_ep_onednn.register(default=True)
    result = RapidOCR()(sys.argv[1] if len(sys.argv) > 1 else sample_page())
    for line in result.txts or ():
        print(line)


if __name__ == "__main__":
    main()
