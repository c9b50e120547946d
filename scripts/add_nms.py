"""The same as `yolotf add_nms`."""

from yolo.add_nms import main

if __name__ == "__main__":
    main()
