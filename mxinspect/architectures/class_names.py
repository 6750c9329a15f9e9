"""The classes of the data sets that GluonCV's networks were trained on, in the zoo's order."""

_VOC = """
aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person
pottedplant sheep sofa train tvmonitor
"""
_COCO = """
person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant stop_sign
parking_meter bench bird cat dog horse sheep cow elephant bear zebra giraffe backpack umbrella
handbag tie suitcase frisbee skis snowboard sports_ball kite baseball_bat baseball_glove skateboard
surfboard tennis_racket bottle wine_glass cup fork knife spoon bowl banana apple sandwich orange
broccoli carrot hot_dog pizza donut cake chair couch potted_plant bed dining_table toilet tv laptop
mouse remote keyboard cell_phone microwave oven toaster sink refrigerator book clock vase scissors
teddy_bear hair_drier toothbrush
"""
_CITYSCAPES = """
road sidewalk building wall fence pole traffic_light traffic_sign vegetation terrain sky person
rider car truck bus train motorcycle bicycle
"""
_ADE20K = """
wall building sky floor tree ceiling road bed windowpane grass cabinet sidewalk person earth door
table mountain plant curtain chair car water painting sofa shelf house sea mirror rug field armchair
seat fence desk rock wardrobe lamp bathtub railing cushion base box column signboard
chest_of_drawers counter sand sink skyscraper fireplace refrigerator grandstand path stairs runway
case pool_table pillow screen_door stairway river bridge bookcase blind coffee_table toilet flower
book hill bench countertop stove palm kitchen_island computer swivel_chair boat bar arcade_machine
hovel bus towel light truck tower chandelier awning streetlight booth television_receiver airplane
dirt_track apparel pole land bannister escalator ottoman bottle buffet poster stage van ship
fountain conveyer_belt canopy washer plaything swimming_pool stool barrel basket waterfall tent bag
minibike cradle oven ball food step tank trade_name microwave pot animal bicycle lake dishwasher
screen blanket sculpture hood sconce vase traffic_light tray ashcan fan pier crt_screen plate
monitor bulletin_board shower radiator glass clock flag
"""
_COCO_JOINTS = """
nose left_eye right_eye left_ear right_ear left_shoulder right_shoulder left_elbow right_elbow
left_wrist right_wrist left_hip right_hip left_knee right_knee left_ankle right_ankle
"""
_OF_DETECTORS = {"voc": ("Pascal VOC", _VOC), "coco": ("COCO", _COCO)}
_OF_SEGMENTERS = {
    # The COCO segmenters know only those of its classes that Pascal VOC has.
    **dict.fromkeys(("voc", "coco"), ("Pascal VOC", f"background {_VOC}")),
    "ade": ("ADE20K", _ADE20K),
    "citys": ("Cityscapes", _CITYSCAPES),
}


def list_published_classes(network: str) -> tuple[str, list[str]]:
    """Return the data set and the class names of a network in the zoo, or no names if unknown."""
    known = _OF_DETECTORS if network.startswith(("ssd", "yolo")) else _OF_SEGMENTERS
    other = ("COCO", _COCO_JOINTS) if network.startswith("simple_pose") else ("", "")
    dataset, names = known.get(network.rpartition("_")[2], other)
    return dataset, [name.replace("_", " ") for name in names.split()]
